"""Results by round: each method's mean curve, and what it takes to reach a level that is common to all."""

from dataclasses import dataclass
from statistics import fmean

from reports import wording as words
from reports.results import CurvePoint
from reports.summary import LOCAL, PUBLIC, Point, Section, Series

SHARE_OF_THE_WAY = 0.9
_REFERENCES = (LOCAL, PUBLIC, "pooled")


@dataclass(frozen=True)
class Arrival:
    """The first scored round at which a curve has reached a level, with the bytes until then.

    The rounds from `earliest` up to it were not scored, so it may have been any of them.
    """

    earliest: int
    round: int
    bytes_sent: int

    @property
    def rounds(self) -> str:
        if self.earliest >= self.round:
            return words.counted(self.round, "round")
        return f"{self.earliest:,}–{self.round:,} rounds"

    @property
    def bytes(self) -> str:
        return f"{'≤' * (self.earliest < self.round and self.bytes_sent > 0)}{words.size(self.bytes_sent)}"


def mean_curve(point: Point) -> list[CurvePoint]:
    """The mean over the repeats, at the rounds that all of them scored, and at their ends."""
    curves = [cell.curve for cell in point.cells]
    if not all(curves):
        return []
    by_round = [{own.round: own for own in curve[:-1]} for curve in curves]
    shared = sorted(set(by_round[0]).intersection(*by_round))
    return [*(_mean([own[number] for own in by_round]) for number in shared), _mean([curve[-1] for curve in curves])]


def _mean(points: list[CurvePoint]) -> CurvePoint:
    """A figure that one repeat lacks is left out, since the mean of the others would flatter it."""
    columns = ([getattr(point, name) for point in points] for name in ("score", "own_accuracy", "training_loss"))
    score, own_accuracy, loss = (None if None in values else fmean(values) for values in columns)
    return CurvePoint(
        round=round(fmean(point.round for point in points)),
        bytes_sent=round(fmean(point.bytes_sent for point in points)),
        score=score,
        own_accuracy=own_accuracy,
        training_loss=loss,
    )


def runs_at(section: Section, epsilon: float) -> list[tuple[Series, Point]]:
    """Each method's point at one ε, best first. Forms of one method share their run without DP."""
    found: dict[int, tuple[Series, Point]] = {}
    for series in section.ranked:
        for point in series.points:
            if point.epsilon == epsilon and mean_curve(point):
                found.setdefault(id(point.first), (series, point))
    return list(found.values())


def common_level(section: Section, epsilon: float) -> float | None:
    """Nine tenths of the way from guessing to the best final score at this ε, or None if none clearly beats guessing.

    References, and methods whose ε does not hold, set it only where there is no other method.
    """
    runs = runs_at(section, epsilon)
    fair = [(s, p) for s, p in runs if p.first.method not in _REFERENCES and not (p.is_private and s.flaw)]
    scores = [score.mean for _, point in fair or runs if not point.may_be_guessing and (score := point.utility())]
    if not scores or section.baseline is None:
        return None
    best, guess = (max if section.metric.higher_is_better else min)(scores), section.baseline.mean
    return guess + SHARE_OF_THE_WAY * (best - guess)


def arrival(section: Section, point: Point, level: float) -> Arrival | None:
    """Where the point's mean curve first reaches the level, if it does."""
    sign, before = 1 if section.metric.higher_is_better else -1, 0
    for own in mean_curve(point):
        if own.score is not None and sign * own.score >= sign * level:
            return Arrival(before + 1, own.round, own.bytes_sent)
        before = own.round
    return None


def has_curves(section: Section) -> bool:
    """Early results have none."""
    return any(cell.curve for series in section.series for point in series.points for cell in point.cells)


def notes(section: Section) -> list[str]:
    """Which curves are from a sample of the test rows, and what the runs say of their own."""
    cells = [cell for series in section.series for point in series.points for cell in point.cells]
    lines = list(dict.fromkeys(f"{words.short(cell.method)}: {cell.curve_note}" for cell in cells if cell.curve_note))
    rows = section.data.test_rows
    sampled = [(own.test_rows, cell.method) for cell in cells for own in cell.curve if (own.test_rows or rows) < rows]
    if sampled:
        lines.append(
            f"Earlier rounds of {words.listed(name for _, name in sampled)} are scored on a fixed sample of at least "
            f"{min(count or rows for count, _ in sampled):,} of the {rows:,} test rows, and shifted by that sample's "
            "error on the final model."
        )
    if any(cell.personal_models and len(cell.curve) > 1 for cell in cells):
        lines.append("In earlier rounds, personal models may share out the test rows, each with a part.")
    return lines
