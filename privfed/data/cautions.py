"""Notes on data that is read as it stands, but may not mean what it seems to. None holds a value of a record."""

import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from privfed.data.source import Categories, Images, Numbers, Source
from privfed.data.splits import first_rows
from privfed.data.tables.numbers import is_number

_LEAST_SHARE = 0.01


def on_repeated_rows(source: Source) -> list[str]:
    """A note if far more rows are copies than if each column were shuffled, as after oversampling."""
    labels = source.labels.codes if source.target is None else source.target.values
    if isinstance(source.features, Images):
        columns = [labels, np.array([hash(image.tobytes()) for image in source.features.pixels])]
    else:
        columns = [labels, *(own.values if isinstance(own, Numbers) else own.codes for own in source.features)]
    whose, fix = "row", ", or give --person-column"
    if source.persons is not None:  # a person's own copies stay together, and the person's ε covers them
        persons = first_rows(source.persons.codes, len(labels))
        kept = np.unique(_keys([persons, *columns]), return_index=True)[1]
        columns, whose, fix = [column[kept] for column in columns], "person's row", ""
    if (copies := _copies(columns)) < max(2, _LEAST_SHARE * len(labels)):
        return []
    generator = np.random.default_rng(0)
    if not isinstance(source.features, Images) and copies <= 5 * (1 + _copies(map(generator.permutation, columns))):
        return []
    return [
        f"{copies:,} of the {len(labels):,} rows repeat another {whose}. If they are copies, as after oversampling, "
        "then ε covers one copy and not the record, and copies reach the test and public splits, which flatters "
        f"accuracy and misleads the attacks. Remove them{fix}."
    ]


def on_label_sets(labels: Categories) -> list[str]:
    """A note if some classes are lists of others, as "a|b" is of "a" and "b"."""
    sets = [frozenset(filter(None, map(str.strip, re.split(r"[|;,+&/\[\]{}'\"]| and ", n)))) for n in labels.names]
    if all(len(own) < 2 for own in sets):
        sets = [frozenset(name.split()) for name in labels.names]
        singles = frozenset().union(*(own for own in sets if len(own) == 1))
        are_sets = sum(len(own) > 1 and own <= singles for own in sets) > 1
    else:
        parts = Counter(part for own in sets for part in own)
        are_sets = any(len(own) > 1 and all(parts[part] > 1 for part in own) for own in sets)
    if not are_sets or labels.matching == "number" or all(map(is_number, labels.names)):
        return []
    return [
        f"The labels in {labels.name!r} look like sets, and each way to write one is a class of its own: "
        f"{len(sets)} classes for {len(set(sets))} sets. To predict one member, give it a column, and that as "
        "--label-column."
    ]


def _copies(columns: Iterable[np.ndarray]) -> int:
    keys = _keys(columns)
    return np.size(keys) - len(np.unique(keys))


def _keys(columns: Iterable[np.ndarray]) -> np.ndarray:
    from pandas.util import hash_array  # slow to import

    keys = np.zeros(1, np.uint64)
    for column in columns:
        keys = hash_array(keys * np.uint64(31) + hash_array(column))
    return keys
