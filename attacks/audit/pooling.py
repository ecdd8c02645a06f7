"""One score for each canary, from a table that has several rows for some."""

from typing import NamedTuple

import numpy as np


class Pooled(NamedTuple):
    """`note` says how the rows were pooled."""

    scores: np.ndarray
    is_member: np.ndarray
    note: str | None = None


def pool_by_id(
    scores: np.ndarray, is_member: np.ndarray, ids: np.ndarray, average: bool, generator: np.random.Generator
) -> Pooled:
    """The mean of equally many rows of each id, so that the number of rows can't give membership away.

    A mean over several models, or over several records, would measure more than the claim covers. So one row is taken
    unless `average` is set, and also if an id is both a member and not, which shows that its rows are such.
    """
    distinct, codes = np.unique(ids, return_inverse=True)
    groups, codes, counts = np.unique(2 * codes + is_member, return_inverse=True, return_counts=True)
    if len(groups) == len(scores):
        return Pooled(scores, is_member)
    kept = int(counts.min()) if average and len(groups) == len(distinct) else 1
    order = np.lexsort((generator.random(len(codes)), codes))
    rows = order[(np.cumsum(counts) - counts)[:, None] + np.arange(kept)]
    note = f"The {len(scores):,} rows were pooled by id into {len(groups):,} trials, "
    if kept == 1:
        note += "by taking one row of each at random. If every row is from a training of its own, remove the ids."
    else:
        note += (
            f"each the mean of {kept:,} rows. That assumes that an id's rows are all about one record and one model."
        )
    return Pooled((np.sort(scores[rows]) / kept).sum(1), groups % 2 == 1, note)
