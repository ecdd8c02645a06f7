"""Telling from a stream's rows and draws which sampler made it."""

from dataclasses import dataclass

import numpy as np

from accounting.statistics import binomial_spread, rate_upper_limit
from privfed.auditing.subjects.program.streams import Stream

LEVEL = 1e-4
"""The chance that the tests of one audit take Poisson samples for something else."""

_WORDS = {
    "all": "everyone in every step",
    "poisson": "Poisson samples",
    "shuffle": "batches cut from an order",
    "fixed-size": "fresh samples of a fixed size",
    "balls-in-bins": "one random batch for each row in an epoch",
    "with replacement": "samples drawn with replacement",
    "weighted": "weighted samples",
    "chosen": "units by no known chance",
    "unknown": "samples of no known kind",
}


@dataclass(frozen=True)
class Sampling:
    """The sampler that a stream's batches show.

    `rates` are limits on the rate, which are equal unless it had to be estimated. `turns` likewise bound how many steps
    hold one row, for the samplers that are priced by them. `detail` says what showed the kind.
    """

    how: str
    rates: tuple[float, float] = (1.0, 1.0)
    turns: tuple[int, int] = (0, 0)
    detail: str = ""

    @property
    def words(self) -> str:
        rate = "" if self.how in ("all", "chosen", "unknown") else f" at a rate of {sum(self.rates) / 2:.3g}"
        return _WORDS[self.how] + rate


def without_repeats(stream: Stream) -> list[list[int]]:
    """The places of the stream's steps, with those that follow each other on one sample taken together."""
    groups: list[list[int]] = []
    for place in range(len(stream.steps)):
        own, last = (stream.samples[at] if stream.samples else np.zeros(0) for at in (place, place - 1))
        is_same = place and 2 < len(own) < (stream.rows or 0) and np.array_equal(np.sort(own), np.sort(last))
        is_same = is_same or bool(place and stream.draws and stream.draws[place] == stream.draws[place - 1])
        groups[-1:] = [[*groups[-1], place]] if is_same else [*groups[-1:], [place]]
    return groups


def sampling_of(stream: Stream, declared: float | None, level: float) -> Sampling:
    """For a stream whose rows or draws were seen. `declared` is the rate that the accountant or the user states."""
    assert stream.rows
    how, rows, rate = stream.how, stream.rows, stream.rate or declared
    if how == "all" or stream.rate == 1:
        return Sampling("all")
    samples = [stream.samples[group[0]] for group in without_repeats(stream)] if stream.samples else []
    if not samples:
        return Sampling(how or "unknown", (rate or 1.0, rate or 1.0))
    sizes, known = np.array([len(sample) for sample in samples]), np.concatenate(samples)
    turns = np.bincount(known[known >= 0], minlength=rows)
    seen, most = float(sizes.mean() / rows), int(turns.max())
    if how == "chosen" and (sizes == rows).all():
        return Sampling("all")
    if how in ("chosen", "weighted", "with replacement") or (how == "fixed-size" and not stream.is_loaded):
        return Sampling(how, (stream.rate or seen,) * 2, (most, most))
    if any(len(np.unique(sample)) < len(sample) for sample in samples) or (known < 0).any():
        return Sampling("unknown", (seen, seen), (most, most), "a record is in one step more than once")
    if (sizes == rows).all():
        return Sampling("all")
    passes = len(set(stream.passes))
    if how == "shuffle":
        if passes == len(samples) > 1 and most < passes:
            return Sampling("fixed-size", (seen, seen), detail="each step takes the first batch of a new order")
        return _in_epochs("shuffle", sizes, rows, turns, max(passes, most), "the DataLoader has a batch size")
    coins, drawn = len(samples) * rows, int(sizes.sum())
    limits = (
        1 - float(rate_upper_limit(coins - drawn, coins, level / 4)),
        float(rate_upper_limit(drawn, coins, level / 4)),
    )
    rates = (rate, rate) if rate and limits[0] <= rate <= limits[1] else limits
    tested = rates[0] if rates[0] == rates[1] else seen
    by_size = binomial_spread([(sizes, rows, tested)], level / 4)
    by_turn = binomial_spread([(turns, len(samples), tested)], level / 4)
    is_even = len(set(sizes.tolist())) <= 2
    if by_size is None and by_turn is None and (stream.rate or not is_even or len(samples) < 3):
        return Sampling("poisson", rates)
    detail = f"batch sizes run from {sizes.min()} to {sizes.max()}"
    if by_turn is not None:
        detail += f", and the rows' turns have {by_turn:.2g} times a Poisson sample's variance"
    if np.ptp(turns) <= 1 or (by_turn is not None and by_turn < 0.5):
        return _in_epochs("shuffle" if is_even else "balls-in-bins", sizes, rows, turns, most, detail)
    is_fixed = np.ptp(sizes) == 0 and by_turn is None
    return Sampling("fixed-size" if is_fixed else "unknown", (seen, seen), (most, most), detail)


def _in_epochs(how: str, sizes: np.ndarray, rows: int, turns: np.ndarray, epochs: int, detail: str) -> Sampling:
    rate = 1 / max(1, round(rows / sizes.mean()))
    return Sampling(how, (rate, rate), (max(1, int(np.median(turns))), epochs), detail)


def sampling_by_turns(steps: int, moved: np.ndarray, draws: list[dict[str, object]], rows: int) -> Sampling:
    """For a program whose batches were not seen. `moved` says which of its first steps the canary row was in."""
    if moved.all():
        return Sampling("all")
    turns = int(np.ceil(moved.mean() * steps))
    orders = [draw for draw in draws if draw["how"] == "shuffle" and rows / 4 <= int(str(draw["rows"])) <= rows + 1]
    is_regular = len(set(np.diff(np.flatnonzero(moved)).tolist())) <= 1
    if len(orders) <= 1 and is_regular:
        return Sampling("chosen", turns=(turns, turns))
    if 1 <= len(orders) <= steps / 2 and abs(turns - len(orders)) <= 1 + len(orders) / 10:
        epochs = min(len(orders), max(turns, len(orders) - 1))
        rate = 1 / max(1, round(steps / epochs))
        return Sampling("shuffle", (rate, rate), (epochs, epochs), "the rows are put in a new order for each epoch")
    return Sampling("unknown", turns=(turns, turns), detail=f"a canary row was in {moved.sum()} of {len(moved)} steps")
