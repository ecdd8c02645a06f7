"""Tables for attacks: scores with their membership, and candidate records."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from privfed.data.formats.grid import Reading
from privfed.data.opening import read_table
from privfed.data.tables.identifiers import is_index_name
from privfed.data.tables.numbers import parse_number
from privfed.data.tables.readings import Readings
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError

_MEMBER_WORDS = {
    **dict.fromkeys(("true", "t", "yes", "y", "in", "member"), 1),
    **dict.fromkeys(("false", "f", "no", "n", "out", "non-member", "nonmember"), 0),
}
_CANARY_ID = re.compile(r"id|canary|(canary|record|sample|example)[ _.-]?(id|index|idx)")
_PERSON_ID = re.compile(r"(person|patient|user|subject)([ _.-]?id)?")
_MODEL_ID = re.compile(r"(run|model|trial|repeat|seed|shadow)([ _.-]?(id|index|idx))?")


class ScoresTable(NamedTuple):
    """An attack's scores, and which of the scored records were members.

    `ids` number the canaries. With `can_average`, nothing says that an id spans several records or models.
    """

    scores: np.ndarray
    members: np.ndarray
    ids: np.ndarray | None
    can_average: bool


def read_scores(path: Path, encoding: str | None = None, sheet: str | None = None) -> ScoresTable:
    """Each row's score, whether it is a member, and any id. No row is dropped, since that could bias a bound."""
    table = read_table(path, Reading(frozenset({"score"}), sheet=sheet, encoding=encoding, header=True))
    columns = {column.name.casefold(): column for column in table}
    if missing := [name for name in ("score", "member") if name not in columns]:
        found = ", ".join(repr(column.name[:40]) for column in list(columns.values())[:20])
        raise InputError(f"{path.name} has no column {' or '.join(map(repr, missing))}. Its header holds {found}")
    members = _members(path, columns["member"])
    if members.all() or not members.any():
        raise InputError(f"{path.name}: every row has the same value of 'member'. It takes members and non-members")
    scores = _numbers(path, columns["score"])
    names = [name for name in columns if _CANARY_ID.fullmatch(name) or _PERSON_ID.fullmatch(name)]
    if not names:
        return ScoresTable(scores, members, None, False)
    # A column with fewer values is the safer one: another may only number the rows.
    name = min(names, key=lambda name: len(set(columns[name].values)))
    has_models = any(_MODEL_ID.fullmatch(other) and len(column.values) > 1 for other, column in columns.items())
    return ScoresTable(scores, members, _ids(path, columns[name]), not has_models and not _PERSON_ID.fullmatch(name))


def read_candidate_table(path: Path, encoding: str | None = None, sheet: str | None = None) -> dict[str, np.ndarray]:
    """The arrays x, y and maybe member. Every other column is one of the model's inputs, in order."""
    table = read_table(path, Reading(frozenset({"y", "label"}), sheet=sheet, encoding=encoding, header=True))
    columns = {column.name.casefold(): column for column in table if not _is_index(column)}
    label, member = columns.pop("y", None) or columns.pop("label", None), columns.pop("member", None)
    if label is None or not columns:
        raise InputError(f"{path.name} needs a column 'y' or 'label' with class numbers, and one for each input")
    beside_commas = any(Readings(column, ()).marks == [","] for column in columns.values())
    inputs = [_numbers(path, column, beside_commas) for column in columns.values()]
    arrays = {"x": np.stack(inputs, 1), "y": _numbers(path, label)}
    return arrays if member is None else {**arrays, "member": _members(path, member)}


def _is_index(column: TextColumn) -> bool:
    """A column that is named as an index or an id, and holds whole numbers or names."""
    is_named = is_index_name(column.name) or _CANARY_ID.fullmatch(column.name.casefold())
    return column.role == "index" or bool(is_named and not any(re.search(r"\d[.,]\d", own) for own in column.values))


def _numbers(path: Path, column: TextColumn, beside_commas: bool = False) -> np.ndarray:
    """`beside_commas` says that another column has decimal commas, so that a point may mark thousands."""
    readings = Readings(column, ())
    if not readings.by_mark:
        raise InputError(f"{path.name}, {readings.first_slip()} is not a number. Give every row one")
    has_commas = any("," in value for value in column.values) if len(readings.marks) == 2 else False
    is_odd = beside_commas and len(readings.marks) == 2 and any("." in value for value in column.values)
    # If every value has the mark, both readings put them in one order.
    if is_odd or readings.mixes_magnitudes() or (has_commas and not all("," in value for value in column.values)):
        place = column.locate(next(value for value in column.values if re.search("[.,]", value)))
        raise InputError(
            f"{path.name}, {place} could have a decimal mark or a thousands mark. "
            "Write the numbers without thousands marks, or with four decimals"
        )
    return readings.by_mark["," if has_commas else readings.marks[0]]


def _ids(path: Path, column: TextColumn) -> np.ndarray:
    if "" in column.values:
        raise InputError(f"{path.name}, {column.locate('')} is no id. Give every row one, or remove the column")
    return np.unique(column.values, return_inverse=True)[1][column.codes]


def _members(path: Path, column: TextColumn) -> np.ndarray:
    flags = [_MEMBER_WORDS.get(value.casefold(), parse_number(value.replace(",", "."), ".")) for value in column.values]
    for value, flag in zip(column.values, flags, strict=True):
        if flag not in (0, 1):
            raise InputError(f"{path.name}, {column.locate(value)} must be 1 or 0, or true or false")
    return np.array(flags, dtype=bool)[column.codes]
