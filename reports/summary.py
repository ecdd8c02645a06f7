"""Cells grouped as the report shows them: by privacy level, method and ε, over their repeats."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, stdev

from scipy import special

from reports.audits import Audit, Verdict
from reports.results import AttackResult, Cell, Curve, Interval, Level, Results

LOCAL, PUBLIC = "local", "public"


@dataclass(frozen=True)
class Estimate:
    """A mean, with its 95% interval if it has one."""

    mean: float
    interval: Interval | None = None

    @classmethod
    def over_repeats(cls, shares: Sequence[float]) -> "Estimate":
        """With a 95% Student interval, if there are at least two."""
        mean = fmean(shares)
        if len(shares) < 2:
            return cls(mean)
        margin = float(special.stdtrit(len(shares) - 1, 0.975)) * stdev(shares) / math.sqrt(len(shares))
        return cls(mean, (max(0.0, mean - margin), min(1.0, mean + margin)))

    @classmethod
    def averaged(cls, values: Sequence[tuple[float | None, Interval | None]]) -> "Estimate | None":
        """Repeats attack the same records, so their intervals are averaged and not narrowed."""
        means = [value for value, _ in values if value is not None]
        intervals = [interval for _, interval in values if interval is not None]
        if not means:
            return None
        lows, highs = [low for low, _ in intervals], [high for _, high in intervals]
        return cls(fmean(means), (fmean(lows), fmean(highs)) if intervals else None)


@dataclass(frozen=True)
class AttackSummary:
    """One attack by one observer, over a point's repeats."""

    runs: list[AttackResult]

    @property
    def first(self) -> AttackResult:
        return self.runs[0]

    @property
    def auc(self) -> Estimate | None:
        return Estimate.averaged([(run.auc, run.auc_interval) for run in self.runs])

    def tpr(self, fpr: float) -> Estimate | None:
        return Estimate.averaged([(r.tpr, r.interval) for run in self.runs for r in run.rates if r.fpr == fpr])

    def tpr_ceiling(self, fpr: float) -> float | None:
        return next((rate.ceiling for rate in self.first.rates if rate.fpr == fpr), None)

    def mean(self, field: str) -> float | None:
        values = [value for run in self.runs if (value := getattr(run, field)) is not None]
        return fmean(values) if values else None

    @property
    def roc(self) -> Curve | None:
        curves = [run.roc for run in self.runs if run.roc is not None]
        if not curves:
            return None
        return Curve(fpr=curves[0].fpr, tpr=[fmean(values) for values in zip(*(c.tpr for c in curves), strict=False)])

    @property
    def recovery(self) -> float | None:
        """The share of a row's values that came back, or an image's PSNR."""
        columns = self.mean("columns_recovered")
        return self.mean("psnr") if columns is None else columns

    @property
    def guess_by_column(self) -> list[float]:
        """For each column, the better of the two guesses from public data."""
        guesses = [guess.by_column for guess in (self.first.class_mean, self.first.nearest_public) if guess]
        return [max(shares) for shares in zip(*filter(None, guesses), strict=False)]

    @property
    def public_guess(self) -> float | None:
        """The better of the two guesses from public data, in the units of `recovery`."""
        guesses = [guess for guess in (self.first.class_mean, self.first.nearest_public) if guess is not None]
        return max((g.psnr if g.columns_recovered is None else g.columns_recovered for g in guesses), default=None)


@dataclass(frozen=True)
class Point:
    """One method at one ε, with its finished repeats."""

    cells: list[Cell]

    @property
    def first(self) -> Cell:
        return self.cells[0]

    @property
    def epsilon(self) -> float:
        return self.first.epsilon

    @property
    def audit(self) -> Audit | None:
        return next((cell.audit for cell in self.cells if cell.audit), None)

    def utility(self, field: str = "accuracy") -> Estimate:
        return Estimate.over_repeats([getattr(cell, field) or 0.0 for cell in self.cells])

    @cached_property
    def attacks(self) -> list[AttackSummary]:
        runs = defaultdict(list)
        for cell in self.cells:
            for attack in cell.attacks:
                runs[attack.name, attack.observer].append(attack)
        return [AttackSummary(group) for group in runs.values()]

    def family(self, family: str) -> list[AttackSummary]:
        return [attack for attack in self.attacks if attack.first.family == family]

    @property
    def strongest_membership(self) -> AttackSummary | None:
        """On the final model, which every method has, if that was attacked."""
        return self.strongest("final-model") or self.strongest("server") or self.strongest("participant")

    def strongest(self, observer: str) -> AttackSummary | None:
        """Chosen on shadows, and not by the figure that is shown. With too few shadows for that, the first."""
        attacks = [attack for attack in self.family("membership") if attack.first.observer == observer]
        return max(attacks, key=lambda attack: attack.mean("auc_on_shadows") or 0, default=None)

    @property
    def strongest_reconstructions(self) -> list[AttackSummary]:
        """The best one for each observer."""
        ranked = sorted(self.family("reconstruction"), key=lambda attack: attack.recovery or 0)
        best = {attack.first.observer: attack for attack in ranked}
        return [best[observer] for observer in sorted(best, reverse=True)]

    @property
    def bytes_sent(self) -> float:
        return fmean(cell.bytes_sent or 0 for cell in self.cells)


@dataclass(frozen=True)
class Series:
    """One method's points in order of ε, and its run and its ablations without DP on the same clients."""

    name: str
    private: list[Point]
    plain: Point | None
    ablations: list[Point]

    @property
    def points(self) -> list[Point]:
        return [*self.private, *([self.plain] if self.plain else [])]

    @property
    def verdict(self) -> Verdict | None:
        """The worst over its audited points."""
        found = {point.audit.verdict for point in self.private if point.audit}
        ranked: tuple[Verdict, ...] = ("refuted", "inconclusive", "not refuted")
        return next((verdict for verdict in ranked if verdict in found), None)

    @property
    def unread_messages(self) -> list[str]:
        """What its clients sent and no attack read, in any repeat that was attacked, or in any if none was."""
        cells = [cell for point in self.points for cell in point.cells]
        attacked = [cell for cell in cells if cell.attacks or cell.skipped_attacks]
        return list(dict.fromkeys(name for cell in attacked or cells for name in cell.unread_messages))

    @property
    def skipped_attacks(self) -> dict[tuple[str, tuple[float, ...]], list[str]]:
        """The attacks that gave no result, by reason and by the ε at which that was so, unless it was at all."""
        places: dict[tuple[str, str], dict[float, None]] = defaultdict(dict)
        for cell in (cell for point in self.points for cell in point.cells):
            for skipped in cell.skipped_attacks:
                places[skipped.name, skipped.reason][cell.epsilon] = None
        names = defaultdict(list)
        for (name, reason), epsilons in places.items():
            names[reason, tuple(epsilons) if len(epsilons) < len(self.points) else ()].append(name)
        return names

    def reconstructions_with(self, field: str) -> list[tuple[Point, AttackSummary]]:
        """Each observer's best attack at each ε, from no DP to the smallest ε, where it has this field."""
        pairs = [(point, attack) for point in reversed(self.points) for attack in point.strongest_reconstructions]
        kept = [(point, attack) for point, attack in pairs if getattr(attack.first, field) is not None]
        return sorted(kept, key=lambda pair: pair[1].first.observer, reverse=True)

    def cost(self, point: Point) -> float | None:
        """The accuracy that DP gives up."""
        if self.plain is None or point is self.plain:
            return None
        return self.plain.utility().mean - point.utility().mean


@dataclass(frozen=True)
class Section:
    """One privacy level's methods, and the runs of `local` and `public` on the same clients."""

    level: Level
    clients: int
    series: list[Series]
    local: Point | None
    public: Point | None

    @property
    def epsilons(self) -> list[float]:
        return sorted({point.epsilon for series in self.series for point in series.private})

    @property
    def unit(self) -> str:
        """Whose ε the targets are."""
        return next((p.first.epsilon_for for s in self.series for p in s.private if p.first.epsilon_for), self.level)

    @property
    def attacks(self) -> list[AttackSummary]:
        return [attack for series in self.series for point in series.points for attack in point.attacks]

    @property
    def fprs(self) -> list[float]:
        return sorted({rate.fpr for attack in self.attacks for rate in attack.first.rates})

    @property
    def lowest_fpr(self) -> float | None:
        """The lowest false-positive rate that the number of non-members resolves."""
        return next((fpr for fpr in self.fprs if any(attack.tpr(fpr) for attack in self.attacks)), None)


def sections(results: Results) -> list[Section]:
    """The report's sections: one for each privacy level, and one for runs without DP that no other shows."""
    asked = [cell for cell in results.cells if cell.status == "ok"]
    plain = [cell for cell in (*results.cells, *results.references) if cell.status == "ok" and cell.privacy == "none"]
    found: list[Section] = []
    levels: tuple[Level, ...] = ("record", "client", "none")
    for level in levels:
        shown = {id(cell) for section in found for s in section.series if s.plain for cell in s.plain.cells}
        cells = [cell for cell in asked if cell.privacy == level and id(cell) not in shown]
        if cells:
            peers = [cell for cell in plain if cell.clients == cells[0].clients]
            series = [_series(key, cells, peers) for key in dict.fromkeys((c.method, c.variant) for c in cells)]
            local, public = (_point(c for c in peers if c.method == name) for name in (LOCAL, PUBLIC))
            found.append(Section(level, cells[0].clients, series, local, public))
    return found


def _series(key: tuple[str, str], cells: list[Cell], plain: list[Cell]) -> Series:
    method, variant = key
    own = [cell for cell in cells if (cell.method, cell.variant) == key and cell.privacy != "none"]
    points = [Point([c for c in own if c.epsilon == epsilon]) for epsilon in sorted({c.epsilon for c in own})]
    name = method if variant == "sound" else f"{method} ({variant})"
    plain = [cell for cell in plain if cell.method == method]
    ablations = [
        Point([c for c in plain if c.control == label]) for label in dict.fromkeys(c.control for c in plain) if label
    ]
    return Series(name, points, _point(cell for cell in plain if not cell.control), ablations)


def _point(cells: Iterable[Cell]) -> Point | None:
    found = list(cells)
    return Point(found) if found else None
