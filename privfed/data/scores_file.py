"""Tables for attacks: scores with their membership, and candidate records."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from privfed.data.opening import read_table
from privfed.data.tables.numbers import Decimal, parse_number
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


def read_scores(path: Path) -> ScoresTable:
    """Each row's score, whether it is a member, and any id. No row is dropped, since that could bias a bound."""
    columns = {column.name.casefold(): column for column in read_table(path, "score")}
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


def read_candidate_table(path: Path) -> dict[str, np.ndarray]:
    """The arrays x, y and maybe member. Every other column is one of the model's inputs, in order."""
    columns = {column.name.casefold(): column for column in read_table(path, None)}
    label, member = columns.pop("y", None) or columns.pop("label", None), columns.pop("member", None)
    if label is None or not columns:
        raise InputError(f"{path.name} needs a column 'y' or 'label' with class numbers, and one for each input")
    arrays = {"x": np.stack([_numbers(path, column) for column in columns.values()], 1), "y": _numbers(path, label)}
    return arrays if member is None else {**arrays, "member": _members(path, member)}


def _numbers(path: Path, column: TextColumn) -> np.ndarray:
    marks: tuple[Decimal, ...] = (",", ".") if any("," in value for value in column.values) else (".",)
    readings = [[parse_number(value, mark) for value in column.values] for mark in marks]
    numbers = min(readings, key=lambda reading: reading.count(None))
    if None in numbers:
        place = column.locate(column.values[numbers.index(None)])
        raise InputError(f"{path.name}, {place} is not a number. Give every row one")
    return np.array(numbers, dtype=np.float64)[column.codes]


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
