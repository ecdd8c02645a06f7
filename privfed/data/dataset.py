"""A data set that is ready to train on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from privfed.data import limits
from privfed.data.encoding import CategoryEncoding, FeatureEncoding, ImageEncoding, TableEncoding
from privfed.data.groups import groups_of
from privfed.data.public_rows import LEAST_HOLDERS, PublicRows, is_cut_from_own_data
from privfed.data.source import Categories, Images, Source, ValueType
from privfed.data.splits import Splits, split
from privfed.data.tables.spelling import class_type
from privfed.data.target import TargetEncoding, binned
from privfed.data.text_encoding import TextEncoding, note_on


@dataclass(frozen=True)
class Dataset:
    """A data set that is ready to train on: encoded inputs `x`, class numbers `y`, and the splits of their rows.

    A regression has no `classes`, and `y` holds its float32 targets as `target` scales them.
    """

    name: str
    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    splits: Splits
    encoding: ImageEncoding | TableEncoding | FeatureEncoding
    clients: Categories | None
    credit: str | None
    notes: tuple[str, ...]
    persons: np.ndarray | None = None
    target: TargetEncoding | None = None
    groups: tuple[Categories, ...] = ()
    class_type: ValueType = "str"
    is_numbered: bool = False

    @cached_property
    def strata(self) -> np.ndarray:
        """What rows are dealt out by: each row's class, or its target's bin among the public split's quantiles."""
        return self.y if self.target is None else binned(self.y, self.y[self.splits.public])

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.x.shape[1:]


def prepare(
    source: Source, generator: np.random.Generator, test_share: float = 0.2, public_share: float | None = None
) -> Dataset:
    """Split a source into public, private and test rows, and encode it as its public rows suggest."""
    labels = source.labels
    splits = split(source, test_share, public_share, generator)
    public = PublicRows.of(source, splits.public)
    encoding: ImageEncoding | TableEncoding
    if isinstance(source.features, Images):
        encoding = ImageEncoding.fit(source.features, splits.public)
        x = encoding.encode(source.features.pixels)
    else:
        encoding = TableEncoding.fit(source.features, public)
        fix = "Give a sample of it, ignore columns with many categories in [columns], or lower front_end_size"
        limits.check_values(source.name, len(labels.codes), encoding.width, fix)
        x = encoding.encode(source.features, len(labels.codes))
    y, persons = labels.codes.astype(np.int64), None if source.persons is None else source.persons.codes
    target = None
    if source.target is not None:
        target = TargetEncoding.fit(source.target, public)
        y = target.encode(source.target.values, splits.test)
    columns = encoding.columns if isinstance(encoding, TableEncoding) else ()
    on_texts = [note_on(column) for column in columns if isinstance(column, TextEncoding)]
    notes = (*source.notes, *on_texts, *_unprotected_rows(source, splits), *_pooled(source, encoding, public))
    return Dataset(
        source.name,
        x,
        y,
        labels.names,
        splits,
        encoding,
        source.clients,
        source.credit,
        notes,
        persons,
        target,
        groups_of(source, splits.public),
        class_type(labels),
        source.is_numbered,
    )


def _unprotected_rows(source: Source, splits: Splits) -> list[str]:
    """A warning if the public split was cut from the user's own data."""
    if not is_cut_from_own_data(source):
        return []
    whose = "" if source.clients is None else ", from all clients,"
    kept = "their pixels' range, mean and spread"
    if not isinstance(source.features, Images):
        kept = f"their columns' means and spreads, each category that at least {LEAST_HOLDERS} of them share"
    return [
        f"{len(splits.public):,} rows of your data{whose} were taken as the public split. No guarantee protects them. "
        f"A model carries {kept}, and the settings and calibration that are fitted on them. Some methods also train "
        "on them. Give rows that are really public with --public-data."
    ]


def _pooled(source: Source, encoding: ImageEncoding | TableEncoding, public: PublicRows) -> list[str]:
    """A note on the columns that lose categories because too few public rows have them."""
    if isinstance(source.features, Images) or not isinstance(encoding, TableEncoding) or public.least == 1:
        return []
    names = [
        repr(column.name)
        for column, own in zip(source.features, encoding.columns, strict=True)
        if isinstance(column, Categories) and isinstance(own, CategoryEncoding) and not column.declared
        if len(own.vocabulary) < len(set(column.codes[public.rows].tolist()) - {-1})
    ]
    if not names:
        return []
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return [
        f"In {', '.join(names[:5])}{more}, values of fewer than {public.least} persons in the public split "
        "are not stored, and count as one other value. To keep them apart, list them in [columns]."
    ]
