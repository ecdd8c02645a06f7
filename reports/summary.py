"""Cells grouped as the report shows them: by privacy level, method and ε, over their repeats."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from reports.audits import Audit, RiskBound, Verdict
from reports.estimates import Comparison, Estimate, Run
from reports.metrics import METRICS, Metric
from reports.results import AttackResult, Cell, Curve, Data, Level, Results

LOCAL, PUBLIC = "local", "public"
OBSERVERS = ("final-model", "participant", "server")
# The fields of a cell that set one method's series apart.
_AXES = ("variant", "trust", "correlated_noise", "bits")
_TRUST = {"nobody": "no trust", "aggregation": "secure sum", "server": "trusted server"}
_MOST_EPSILONS = 4


def headline(data: Data) -> str:
    """The name of the metric that leads the report. Early results have accuracy alone."""
    return data.metric or "accuracy"


def baseline(data: Data) -> Estimate | None:
    """The headline metric of a model that ignores its input."""
    value = data.baseline.get(headline(data), None if data.metric else data.majority_accuracy)
    return None if value is None else Estimate(value, (value, value))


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

    @property
    def succeeded(self) -> bool:
        """Whether it clearly beat a guess: in half of its runs, or for an AUC or a gap, as a control must."""
        if (area := self.auc) and (band := self.first.chance_band):
            return area.mean - 0.5 > 2 * (band[1] - 0.5)
        if margin := self.mean("gap_margin"):
            return (self.mean("member_accuracy") or 0) - (self.mean("non_member_accuracy") or 0) > 2 * margin
        return 2 * sum(run.succeeded for run in self.runs) >= len(self.runs)

    @property
    def violation(self) -> bool:
        return any(run.violation for run in self.runs)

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
    data: Data

    @property
    def first(self) -> Cell:
        return self.cells[0]

    @property
    def epsilon(self) -> float:
        return self.first.epsilon

    @property
    def is_private(self) -> bool:
        return self.first.privacy != "none"

    @property
    def is_claimed(self) -> bool:
        return any(cell.guarantee and cell.guarantee.basis == "claimed" for cell in self.cells)

    @property
    def audit(self) -> Audit | None:
        return next((cell.audit for cell in self.cells if cell.audit), None)

    def utility(self, metric: str | None = None) -> Estimate | None:
        """One of METRICS over the repeats; by default the headline one."""
        name = metric or headline(self.data)
        return Estimate.over_repeats(
            [(cell.value(name), self._error(cell, name)) for cell in self.cells], METRICS[name]
        )

    def _error(self, cell: Cell, metric: str) -> float | None:
        """Early results store none, but an accuracy's follows from the number of test rows (Agresti and Coull)."""
        if metric != "accuracy" or metric in cell.standard_errors or cell.accuracy is None:
            return cell.standard_errors.get(metric)
        rows = self.data.test_rows + 4
        share = (cell.accuracy * self.data.test_rows + 2) / rows
        return math.sqrt(share * (1 - share) / rows)

    def against(self, other: "Point | None") -> Comparison:
        """That a model which may be guessing scores as another does shows nothing, and is never "no difference"."""
        found = Comparison.of(self.utility(), other.utility() if other else None, METRICS[headline(self.data)])
        return replace(found, material=-math.inf) if self.may_be_guessing else found

    def against_rival(self, other: "Point") -> Comparison:
        """`against` another method, but paired where both have the same two or more seeds, and the same folds.

        One repeat shows nothing of what a seed does, so it keeps the wider interval.
        """
        own, theirs = self._runs_by_seed, other._runs_by_seed
        counts = {len(folds.errors) for _, folds in (*own.values(), *theirs.values())}
        if len(own) < 2 or own.keys() != theirs.keys() or len(counts) > 1 or min(counts) < 2:
            return self.against(other)
        found = Comparison.paired(list(own.values()), [theirs[seed] for seed in own], METRICS[headline(self.data)])
        return replace(found, material=-math.inf) if self.may_be_guessing else found

    @cached_property
    def _runs_by_seed(self) -> dict[int, Run]:
        """Nothing, unless every repeat has a seed of its own, a score and folds."""
        metric = headline(self.data)
        runs = {c.seed: (score, c.folds) for c in self.cells if c.folds and (score := c.value(metric)) is not None}
        return runs if len(runs) == len(self.cells) else {}

    @cached_property
    def against_guessing(self) -> Comparison:
        return Comparison.of(self.utility(), baseline(self.data), METRICS[headline(self.data)])

    @property
    def may_be_guessing(self) -> bool:
        """Whether its model is not clearly better than one that ignores its input."""
        return self.against_guessing.outcome not in ("better", "not computed")

    def mean(self, field: str) -> float | None:
        values = [value for cell in self.cells if (value := getattr(cell, field)) is not None]
        return fmean(values) if values else None

    @cached_property
    def attacks(self) -> list[AttackSummary]:
        runs = defaultdict(list)
        for cell in self.cells:
            for attack in cell.attacks:
                runs[attack.name, attack.observer].append(attack)
        return [AttackSummary(group) for group in runs.values()]

    def family(self, family: str) -> list[AttackSummary]:
        return [attack for attack in self.attacks if attack.first.family == family]

    def strongest(self, observer: str, family: str = "membership") -> AttackSummary | None:
        """A membership attack is chosen on shadows, and not by the figure that is shown. With too few, the first."""
        attacks = [attack for attack in self.family(family) if attack.first.observer == observer]
        return max(attacks, key=lambda attack: attack.mean("auc_on_shadows") or attack.recovery or 0, default=None)

    def worst(self, observer: str, family: str) -> AttackSummary | None:
        """Of attacks whose figures don't compare: one that succeeded, or else one whose failure says something."""
        attacks = [attack for attack in self.family(family) if attack.first.observer == observer]
        return max(attacks, key=lambda own: (own.succeeded, not own.first.inconclusive), default=None)

    @property
    def strongest_reconstructions(self) -> list[AttackSummary]:
        """The best one for each observer."""
        return [attack for observer in reversed(OBSERVERS) if (attack := self.strongest(observer, "reconstruction"))]


@dataclass(frozen=True)
class Series:
    """One method's points in order of ε, and its run and its ablations without DP on the same clients.

    `hue` numbers the study's methods, each of which keeps one colour, and `form` the series of one method.
    """

    name: str
    hue: int
    form: int
    private: list[Point]
    plain: Point | None
    ablations: list[Point]

    @property
    def points(self) -> list[Point]:
        return [*self.private, *([self.plain] if self.plain else [])]

    @property
    def first(self) -> Cell:
        return self.points[0].first

    @property
    def focus(self) -> Point:
        """The point that sentences quote: the middle ε, or the next larger one whose model clearly beats guessing.

        Its cost plays no part, so that none is cherry-picked.
        """
        middle = max(0, len(self.private) - 1) // 2
        return next((point for point in self.private[middle:] if not point.may_be_guessing), self.points[middle])

    @property
    def few_points(self) -> list[Point]:
        """For narrow tables: the ends of its range of ε, the focus, and the run without DP."""
        if len(self.private) <= _MOST_EPSILONS:
            return self.points
        inner = self.private[-2] if self.focus is self.private[-1] else self.focus
        return [self.private[0], inner, *self.points[len(self.private) - 1 :]]

    @cached_property
    def has_violation(self) -> bool:
        return any(attack.violation for point in self.private for attack in point.attacks)

    @property
    def flaw(self) -> str | None:
        """Why its ε says nothing about its model, if that is so."""
        if self.verdict == "refuted" or self.has_violation:
            return "refuted"
        if any(point.is_claimed for point in self.private):
            return "only claimed"
        return None if all(point.first.model_covered for point in self.private) else "model not covered"

    def bound(self, point: Point, for_person: bool = False) -> RiskBound | None:
        """The worst over repeats of the risk in what the guarantee covers. A claimed or refuted ε gives none."""
        if self.flaw in ("refuted", "only claimed"):
            return None
        holders = [cell.guarantee and (cell.guarantee.person if for_person else cell.guarantee) for cell in point.cells]
        risks = [holder.risk for holder in holders if holder and holder.risk]
        return max(risks, key=lambda risk: risk.caught_at_1_percent) if len(risks) == len(holders) else None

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

    @property
    def attack_rows(self) -> list[tuple[AttackSummary, list[AttackSummary | None]]]:
        """Each attack where it first ran, and at each point."""
        keyed = [{(a.first.name, a.first.observer): a for a in point.attacks} for point in self.points]
        firsts = {key: attack for attacks in reversed(keyed) for key, attack in attacks.items()}
        return [(first, [attacks.get(key) for attacks in keyed]) for key, first in firsts.items()]

    def reconstructions_with(self, field: str) -> list[tuple[Point, AttackSummary]]:
        """Each observer's best attack at each ε, from no DP to the smallest ε, where it has this field."""
        pairs = [(point, attack) for point in reversed(self.points) for attack in point.strongest_reconstructions]
        kept = [(point, attack) for point, attack in pairs if getattr(attack.first, field) is not None]
        return sorted(kept, key=lambda pair: pair[1].first.observer, reverse=True)


@dataclass(frozen=True)
class Section:
    """One privacy level's methods, and the runs of `local` and `public` on the same clients."""

    level: Level
    clients: int
    data: Data
    series: list[Series]
    local: Point | None
    public: Point | None

    @property
    def unit(self) -> str:
        """Whose ε the targets are."""
        return self.lead.first.epsilon_for or self.level

    @property
    def metric(self) -> Metric:
        return METRICS[headline(self.data)]

    @property
    def baseline(self) -> Estimate | None:
        return baseline(self.data)

    @cached_property
    def ranked(self) -> list[Series]:
        """By mean score over ε. Those whose ε holds for their model come first, and then those that miss no ε."""

        def rank(series: Series) -> tuple[bool, bool, bool, int, float]:
            scores = [score.mean for point in series.private or series.points if (score := point.utility())]
            mean = fmean(scores or [0]) * (-1 if self.metric.higher_is_better else 1)
            is_reference = series.first.method in (LOCAL, PUBLIC)
            return series.flaw == "refuted", series.flaw is not None, is_reference, -len(scores), mean

        return sorted(self.series, key=rank)

    @property
    def lead(self) -> Series:
        return self.ranked[0]

    @property
    def epsilons(self) -> list[float]:
        return sorted({point.epsilon for series in self.series for point in series.private})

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
    """One for each privacy level, and one for runs without DP that no other section shows."""
    asked, data = [cell for cell in results.cells if cell.status == "ok"], results.data
    plain = [cell for cell in (*results.cells, *results.references) if cell.status == "ok" and cell.privacy == "none"]
    methods = list(dict.fromkeys(cell.method for cell in results.cells))
    found: list[Section] = []
    levels: tuple[Level, ...] = ("record", "client", "none")
    for level in levels:
        shown = {id(cell) for section in found for s in section.series if s.plain for cell in s.plain.cells}
        if cells := [cell for cell in asked if cell.privacy == level and id(cell) not in shown]:
            peers = [cell for cell in plain if cell.clients == cells[0].clients]
            series: list[Series] = []
            has_other_trust = not all(cell.has_usual_trust for cell in cells)
            for own in _grouped(cells, "method", *_AXES):
                hue = methods.index(own[0].method)
                series.append(
                    _series(own, peers, hue, sum(other.hue == hue for other in series), data, has_other_trust)
                )
            local, public = (_point((c for c in peers if c.method == name), data) for name in (LOCAL, PUBLIC))
            found.append(Section(level, cells[0].clients, data, series, local, public))
    return found


def _series(cells: list[Cell], peers: list[Cell], hue: int, form: int, data: Data, names_trust: bool) -> Series:
    method = cells[0].method
    marks = _marks(cells[0], names_trust)
    private = sorted((cell for cell in cells if cell.privacy != "none"), key=lambda cell: cell.epsilon)
    plain = [cell for cell in peers if cell.method == method]
    return Series(
        name=f"{method} ({', '.join(marks)})" if marks else method,
        hue=hue,
        form=form,
        private=[Point(own, data) for own in _grouped(private, "epsilon")],
        plain=_point((cell for cell in plain if not cell.control), data),
        ablations=[Point(own, data) for own in _grouped(plain, "control") if own[0].control],
    )


def _marks(cell: Cell, names_trust: bool) -> list[str]:
    """What a series' name says besides its method. The usual choices go unsaid."""
    marks = [] if cell.variant == "sound" else [cell.variant]
    if cell.bits:
        marks.append(f"{cell.bits}-bit sum")
    elif names_trust and cell.trust:
        marks.append(_TRUST[cell.trust])
    if cell.correlated_noise:
        marks.append("correlated")
    return marks


def _grouped(cells: Iterable[Cell], *fields: str) -> list[list[Cell]]:
    groups = defaultdict(list)
    for cell in cells:
        groups[tuple(getattr(cell, field) for field in fields)].append(cell)
    return list(groups.values())


def _point(cells: Iterable[Cell], data: Data) -> Point | None:
    found = list(cells)
    return Point(found, data) if found else None
