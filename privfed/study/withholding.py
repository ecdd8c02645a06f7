"""Keeping the values, labels and ids of single records and persons out of a study that does not show records.

Names are replaced before anything is computed, so no note, audit, figure or stored cell can hold them.
"""

import hashlib
import re
from dataclasses import replace

import numpy as np

from privfed.data import partitions
from privfed.data.dataset import Dataset
from privfed.data.encoding import MISSING_TEXT, OTHER_TEXT
from privfed.data.public_rows import LEAST_HOLDERS, holders
from privfed.data.source import Categories
from privfed.data.splits import first_rows
from privfed.study.study import Study
from reports.results import Cell

_WITHHELD = "(withheld {})"
_PERSON = re.compile(r"patient|person|subject|participant|user|customer|student|doctor|writer|speaker|mrn")
_INSTITUTION = re.compile(
    r"\b(site|hospital|h[oô]pital|ospedale|krankenhaus|[ck]lini(c|k|que|ca)|cent(re|er|ro)|zentrum|ward|practice|lab"
    r"|facilit(y|ie)|institut(e|ion)|org(ani[sz]ation)?|department|compan(y|ie)|bank|branch|store|school|silo|domain"
    r"|r[eé]gion|countr(y|ie)|state|count(y|ie)|district|cit(y|ie))(e?s)?( ?(id|name|code|no|number))?$"
)
_FILE_NAMED = re.compile(r""", the first ['"].*""")  # an image folder's files are often named after persons
_NEUTRAL = ("file", "client", "clients")
_MOST_INSTITUTIONS, _LEAST_USUAL_ROWS = 20, 30


def without_private_names(dataset: Dataset, study: Study) -> Dataset:
    """The data set with numbers for the clients that may be persons, and for the classes and groups of a few."""
    title, persons, clients = dataset.name, dataset.persons, dataset.clients
    notes = [_FILE_NAMED.sub(".", note) for note in dataset.notes]
    # In the order of their ids, a table of persons would say who is who.
    secret = np.frombuffer(hashlib.sha256(np.ascontiguousarray(dataset.x).data).digest(), np.uint32)
    shuffled = np.random.default_rng(secret).permutation
    if clients is not None:
        partitions.by_column(dataset, study.min_client_size)  # a refusal must name the client as the user does
        if persons is None and _may_be_persons(clients):
            persons = clients.codes
        hidden = _persons_with(clients, persons) < LEAST_HOLDERS
        names, clients = clients.names, _numbered(clients, shuffled(np.flatnonzero(hidden)))
        if clients.name == "file":  # the title and the notes on a file name it
            renamed = dict(zip(names, clients.names, strict=True))
            named = re.compile("|".join(map(re.escape, sorted(names, key=len, reverse=True))))
            title, *notes = (named.sub(lambda found: renamed[found[0]], text) for text in (title, *notes))
        if hidden.any():
            notes.append(
                f"{hidden.sum():,} client(s) in {clients.name!r} may be persons, so they are numbered in a shuffled "
                "order. --show-records names them, and so does a --person-column that gives each several persons."
            )
    groups = [_numbered(own, shuffled(np.flatnonzero(_are_rare(own, persons)))) for own in dataset.groups]
    classes = dataset.classes
    if classes and study.classes is None:
        labels = Categories("", dataset.y, classes)
        classes = _numbered(labels, np.flatnonzero(_are_rare(labels, persons))).names
    if classes != dataset.classes:
        notes.append(
            f"A class that fewer than {LEAST_HOLDERS} persons have is numbered, unless the study lists its `classes`."
        )
    return replace(dataset, name=title, clients=clients, classes=classes, groups=tuple(groups), notes=tuple(notes))


def withhold(cell: Cell) -> None:
    """Blank the client and label of each exposed record, and put the numbered clients in the order of their numbers."""
    cell.groups.sort(key=lambda group: _number(group.name))
    if cell.risk is not None:
        cell.risk.clients.sort(key=lambda client: _number(client.name))
        cell.risk.groups.sort(key=lambda group: _number(group.name))
        for record in cell.risk.records:
            record.client = record.label = ""
    if cell.per_client is not None:
        order = np.argsort([_number(name) for name in cell.per_client.names], kind="stable")
        lists = {field: values for field, values in cell.per_client if values}
        cell.per_client = cell.per_client.model_copy(
            update={field: [values[place] for place in order] for field, values in lists.items()}
        )


def _may_be_persons(clients: Categories) -> bool:
    """Without a person column nothing proves that they are not, so only clear signs of institutions count."""
    title = re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", clients.name)).casefold().strip()
    if _INSTITUTION.search(title):
        return False
    if title not in _NEUTRAL or _PERSON.search(" ".join(clients.names).casefold()):
        return True
    sizes = np.bincount(clients.codes[clients.codes >= 0])
    return len(clients.names) > _MOST_INSTITUTIONS or bool(np.median(sizes) < _LEAST_USUAL_ROWS)


def _persons_with(column: Categories, persons: np.ndarray | None) -> np.ndarray:
    """How many persons have each value. A row without one is a person of its own."""
    return holders(column.codes, first_rows(persons, len(column.codes)), len(column.names))


def _are_rare(column: Categories, persons: np.ndarray | None) -> np.ndarray:
    """Which values only a few persons have. The groups that pool others name nobody."""
    counts = _persons_with(column, persons)
    return (counts > 0) & (counts < LEAST_HOLDERS) & ~np.isin(column.names, (MISSING_TEXT, OTHER_TEXT))


def _numbered(column: Categories, codes: np.ndarray) -> Categories:
    numbers = {code: _WITHHELD.format(place) for place, code in enumerate(codes.tolist(), 1)}
    return replace(column, names=tuple(numbers.get(code, name) for code, name in enumerate(column.names)))


def _number(name: str) -> int:
    found = re.fullmatch(r"\(withheld (\d+)\)", name)
    return int(found[1]) if found else 0
