"""The public, private and test parts of a data set."""

from dataclasses import dataclass

import numpy as np

from privfed.data.source import Source
from privfed.errors import InputError

_PUBLIC_SHARE, _PUBLIC_SHARE_OF_SMALL_DATA, _ENOUGH_PUBLIC = 0.1, 0.2, 100
_LEAST = {"public": 2, "private": 4, "test": 2}


@dataclass(frozen=True)
class Splits:
    """The row numbers of a data set's three parts.

    Public rows fit scalers and pretrained parts, and are never dealt to clients or tested on.
    """

    public: np.ndarray
    private: np.ndarray
    test: np.ndarray


def split(source: Source, test_share: float, public_share: float | None, generator: np.random.Generator) -> Splits:
    """Stratified by class, and blind to the features. All rows of a person go where the first one does."""
    labels, unset = source.labels.codes, np.zeros(len(source.labels.codes), dtype=bool)
    in_test, in_public = (
        unset.copy() if given is None else given.copy() for given in (source.is_test, source.is_public)
    )
    leaders = first_rows(None if source.persons is None else source.persons.codes, len(labels))
    if (astray := (in_test != in_test[leaders]) | (in_public != in_public[leaders])).any():
        assert source.persons is not None
        name = source.persons.names[source.persons.codes[np.argmax(astray)]]
        raise InputError(
            f"person {name!r} has rows in two of the data, the test set and the public file. Keep them in one"
        )
    rows = generator.permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    rows = rows[(leaders[rows] == rows) & ~in_test[rows] & ~in_public[rows]]
    total = len(rows)
    if source.is_test is None:
        in_test[rows] = _evenly(total, round(test_share * total))
    if source.is_public is None:
        share = public_share or min(max(_PUBLIC_SHARE, _ENOUGH_PUBLIC / max(total, 1)), _PUBLIC_SHARE_OF_SMALL_DATA)
        rest = rows[~in_test[rows]]
        in_public[rest] = _evenly(len(rest), round(share * total))
    masks = {"public": in_public, "private": ~in_public & ~in_test, "test": in_test}
    parts = {name: np.flatnonzero(mask[leaders]) for name, mask in masks.items()}
    for name, part in parts.items():
        if len(part) < _LEAST[name]:
            raise InputError(
                f"data: {len(labels)} rows leave {len(part)} for the {name} split, which needs {_LEAST[name]}. "
                "Give more rows, or change test_share and public_share"
            )
    return Splits(**parts)


def for_validation(
    splits: Splits, labels: np.ndarray, persons: np.ndarray | None, share: float, generator: np.random.Generator
) -> Splits:
    """Part of the private rows stands in for the test split, which is then in none."""
    held, kept = sampled(splits.private, labels, persons, share, generator)
    if len(kept) < _LEAST["private"] or len(held) < _LEAST["test"]:
        raise InputError(
            f"validation_share: it leaves {len(kept)} rows to train on and {len(held)} to score. Change it"
        )
    return Splits(splits.public, kept, held)


def sampled(
    rows: np.ndarray, labels: np.ndarray, persons: np.ndarray | None, share: float, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A share of these rows, by class and by whole persons, and the rest."""
    leaders, order = first_rows(None if persons is None else persons[rows], len(rows)), generator.permutation(len(rows))
    order = order[np.argsort(labels[rows[order]], kind="stable")]
    order, is_taken = order[leaders[order] == order], np.zeros(len(rows), dtype=bool)
    is_taken[order] = _evenly(len(order), round(share * len(order)))
    return rows[is_taken[leaders]], rows[~is_taken[leaders]]


def first_rows(persons: np.ndarray | None, count: int) -> np.ndarray:
    """For each row, the first row of the same person. A row without a person stands alone."""
    if persons is None:
        return np.arange(count)
    _, first, place = np.unique(persons, return_index=True, return_inverse=True)
    return np.where(persons < 0, np.arange(count), first[place])


def _evenly(total: int, count: int) -> np.ndarray:
    chosen = np.zeros(total, dtype=bool)
    count = min(count, total)
    chosen[((np.arange(count) + 0.5) * total / max(count, 1)).astype(int)] = True
    return chosen
