"""The rows that encodings are fitted on, and how many people must share a value for an encoding to keep it."""

from dataclasses import dataclass

import numpy as np

from privfed.data.source import Source
from privfed.data.splits import first_rows

LEAST_HOLDERS = 5


@dataclass(frozen=True)
class PublicRows:
    """The public split's `rows`, and each one's person. An encoding keeps nothing that fewer than `least` persons have.

    Only these rows are counted: a count over private rows would itself reveal them.
    """

    rows: np.ndarray
    persons: np.ndarray
    least: int

    @classmethod
    def of(cls, source: Source, rows: np.ndarray) -> "PublicRows":
        persons = first_rows(None if source.persons is None else source.persons.codes[rows], len(rows))
        return cls(rows, persons, LEAST_HOLDERS if is_cut_from_own_data(source) else 1)

    def are_enough(self, has_it: np.ndarray) -> bool:
        """Whether enough persons have a row among those that are marked."""
        return len(np.unique(self.persons[has_it])) >= self.least


def is_cut_from_own_data(source: Source) -> bool:
    """Whether the public split comes from the user's private file. Only the built-in data sets have a credit."""
    return source.is_public is None and source.credit is None


def holders(codes: np.ndarray, persons: np.ndarray, count: int) -> np.ndarray:
    """How many persons have each of `count` codes. Persons are numbered as by `first_rows`, and −1 is no code."""
    span = int(persons.max(initial=0)) + 1
    pairs = np.unique((codes.astype(np.int64) * span + persons)[codes >= 0])
    return np.bincount(pairs // span, minlength=count)
