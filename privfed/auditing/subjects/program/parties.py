"""What each party's records went through, and the ε that it costs."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from accounting.plan import Event, merge
from accounting.pricing.curves import Curve, pair_curve, poisson_curve
from accounting.pricing.pld import MOST_EVENTS
from accounting.pricing.training import EpsilonRange, Neighbours, Training, poisson_range
from privfed.auditing.subjects.program import samplers, shifts
from privfed.auditing.subjects.program.evidence import Evidence
from privfed.auditing.subjects.program.samplers import Sampling
from privfed.auditing.subjects.program.shifts import Measured
from privfed.auditing.subjects.program.streams import EVERYONE, Stream, streams_of

_PLAIN = ("all", "poisson", "chosen")


@dataclass(eq=False)
class Course:
    """A stream with its measurements. `limits` hold, for each kind of noise, each step's least and most shift.

    `counted` is for each step the shift that the program's accountant allows, or NaN.
    """

    stream: Stream
    sampling: Sampling
    measured: dict[str, Measured]
    limits: dict[str, np.ndarray]
    counted: np.ndarray
    counted_rate: float | None
    accountants: Counter[int]
    sites: list[int]


@dataclass
class Party:
    """One holder of records in a program, such as a client, with the steps that took them."""

    name: str
    courses: list[Course] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return sum(len(course.stream.steps) for course in self.courses)

    @property
    def whose(self) -> str:
        return f" of {self.name}" if self.name else ""

    def epsilon_range(self, delta: float, neighbours: Neighbours) -> EpsilonRange:
        plain = [course for course in self.courses if course.sampling.how in _PLAIN]
        found = [
            _by_sampler(course, delta / len(self.courses), neighbours) for course in self.courses if course not in plain
        ]
        if plain:
            share, replaced = delta * len(plain) / len(self.courses), neighbours == "replace-one"
            least, most = (merge(e for course in plain for e in _events(course, side)) for side in (0, 1))
            priced = poisson_range(most, share, 1, replaced)
            found.append(priced._replace(lower=poisson_range(least, delta, 1, replaced).lower))
        upper = sum(own.upper for own in found)
        lower = max(own.lower for own in found)
        return EpsilonRange(min(lower, upper), upper, found[0].reason, found[0].rdp if len(found) == 1 else None)

    def curve(self, delta: float, neighbours: Neighbours) -> Curve:
        """The upper bound at every δ. Samplers that can't be composed give only the one at `delta`."""
        if all(course.sampling.how in _PLAIN for course in self.courses):
            events = merge(event for course in self.courses for event in _events(course, 1))
            return poisson_curve(events, 1, neighbours == "replace-one")
        runs = [_training(course, kind, 1, neighbours) for course in self.courses for kind in course.limits]
        if len(runs) == len(self.courses) == 1:
            return runs[0].curve()
        return pair_curve(self.epsilon_range(delta, neighbours).upper, delta)


def parties_of(evidence: Evidence) -> list[Party]:
    """Steps that take everyone's records, such as a noisy mean of the features, count for each party."""
    program, sites = evidence.runner.program, evidence.sites
    streams = {}
    for name, run in (("full", evidence.full), ("base", evidence.base)):
        steps = [number for number, step in enumerate(run.tape["step"]) if shifts.has_noise(step, sites)]
        streams[name] = streams_of(run.tape, steps, program.is_client_level)
    by_party = defaultdict(list)
    for stream in streams["full"]:
        alike = [own for own in streams["base"] if (own.rows, own.how) == (stream.rows, stream.how)]
        alike = [own for own in alike if own.party == stream.party] or alike
        replayed = sorted({step for own in alike for step in own.steps})
        everywhere = sorted({step for own in streams["base"] for step in own.steps})
        level = samplers.LEVEL / len(streams["full"])
        by_party[stream.party].append(_course(evidence, stream, replayed, everywhere, level))
    shared = by_party.pop(EVERYONE, [])
    if len(by_party) == 1 and not program.nodes:
        return [Party("", [*next(iter(by_party.values())), *shared])]
    names = {key: f"the table {number}" if "#" in key else key for number, key in enumerate(by_party, 1)}
    return [Party(names[key], [*courses, *shared]) for key, courses in by_party.items()] or [Party("", shared)]


def _course(evidence: Evidence, stream: Stream, replayed: list[int], everywhere: list[int], level: float) -> Course:
    tape, program = evidence.full.tape, evidence.runner.program
    events = [tape["step"][step] for step in stream.steps]
    counted = np.array([math.sqrt(sum(max(z, 1e-9) ** -2 for _, z, _ in e["counted"])) or np.nan for e in events])
    rates = [rate for event in events for _, _, rate in event["counted"]]
    measured, limits = {}, {}
    for kind in shifts.KINDS:
        sites = {site for site in evidence.sites if tape["site"][site]["kind"] == kind}
        steps, own = replayed, shifts.measure(evidence, kind, replayed)
        if not own.largest:  # the canary was another party's
            steps, own = everywhere, shifts.measure(evidence, kind, everywhere)
        places = {step: place for place, step in enumerate(steps)} if evidence.base is evidence.full else {}
        if own.largest and any(shifts.has_noise(event, sites) for event in events):
            scales = [shifts.scale_of(event, sites) for event in events]
            measured[kind], limits[kind] = own, _limits(own, scales, [places.get(step) for step in stream.steps])
            if not own.is_nearly_capped and (pooled := shifts.measure(evidence, kind, everywhere)).is_nearly_capped:
                # This party had few turns. The others' show the bound, if their noise is the same.
                limits[kind][:, 1] = np.fmax(limits[kind][:, 1], _limits(pooled, scales, [None] * len(scales))[:, 1])
                own = measured[kind] = pooled
            if not own.is_capped and own.is_exact:
                limits[kind][:, 1] = np.where(
                    counted > 0, np.fmax(limits[kind][:, 1], counted), limits[kind][:, 1] / shifts.NEARLY
                )
    counted_rate = min(rates, default=None)
    if stream.rows:
        found = samplers.sampling_of(stream, counted_rate or program.sample_rate, level)
    else:
        found = _unseen_sampling(evidence, stream, replayed)
    accountants = Counter(accountant for event in events for accountant, _, _ in event["counted"])
    sites_used = sorted({int(site) for event in events for site in event["scales"]} & evidence.sites)
    return Course(stream, found, measured, limits, counted, counted_rate, accountants, sites_used)


def _limits(measured: Measured, scales: list[float], places: list[int | None]) -> np.ndarray:
    """Steps that were not replayed are looked up in a hundred stretches, since there may be millions."""
    known: dict[tuple[float, int | None, float], tuple[float, float]] = {}
    keys = [
        (float(f"{scale:.5g}"), place, round(number / len(scales), 2))
        for number, (scale, place) in enumerate(zip(scales, places, strict=True))
    ]
    return np.array([known.get(key) or known.setdefault(key, measured.limits(*key)) for key in keys])


def _unseen_sampling(evidence: Evidence, stream: Stream, replayed: list[int]) -> Sampling:
    program, data = evidence.runner.program, evidence.runner.data
    source = next((own for own in evidence.neighbours if own.on is None and own.shows_outputs), None)
    if source is None or data is None:
        return Sampling("all")
    moved = source.moved[[step for step in replayed if step < len(source.moved)]]
    found = samplers.sampling_by_turns(len(stream.steps), moved, evidence.full.tape["draw"], data.rows)
    if found.how != "unknown" or not (program.sampler and program.sample_rate):
        return found
    return Sampling(program.sampler, (program.sample_rate,) * 2, found.turns, "as declared")


def _per_sample(course: Course, kind: str, side: int) -> np.ndarray:
    """Steps on one sample are one release."""
    values, order = course.limits[kind][:, side], 2 if kind == "gaussian" else 1
    return np.array([np.linalg.norm(values[group], order) for group in samplers.without_repeats(course.stream)])


def _events(course: Course, side: int) -> list[Event]:
    """With the least shifts and rate, or for side 1 the most."""
    events = []
    for kind in course.limits:
        values, rate = np.sort(_per_sample(course, kind, side))[::-1], course.sampling.rates[side]
        if course.sampling.how == "chosen":
            values = course.limits[kind][:, side] if course.stream.samples else values
            values = np.sort(values)[:: -1 if side else 1][: course.sampling.turns[side]]
        values = values[values > 0]
        if rate == 1 and kind == "gaussian" and len(values):
            values = np.array([np.linalg.norm(values)])
        for shift, steps in Counter(_in_levels(values, side).tolist()).items():
            events.append(Event(rate, 1 / shift, steps, laplace=kind == "laplace"))
    return events


def _in_levels(values: np.ndarray, side: int) -> np.ndarray:
    """Rounded down, or for side 1 up, to so few levels that they can be priced tightly."""
    if not len(values):
        return values
    if values.max() <= 1.001 * values.min():
        return np.full(len(values), values.max() if side else values.min())
    edges = np.unique(np.quantile(values, np.linspace(0, 1, MOST_EVENTS // 2 + 1), method="nearest"))
    return np.asarray(edges[np.searchsorted(edges, values, "left" if side else "right") - (not side)])


def _by_sampler(course: Course, delta: float, neighbours: Neighbours) -> EpsilonRange:
    """An unknown sampler earns no amplification, and gives a lower bound only from a single step."""
    ranges = []
    for kind in course.limits:
        sides = [_training(course, kind, side, neighbours).epsilon_range(delta / len(course.limits)) for side in (0, 1)]
        ranges.append(sides[1]._replace(lower=sides[0].lower))
    if not ranges:
        return EpsilonRange(0.0, 0.0, "nothing is released", 0.0)
    return ranges[0]._replace(lower=max(own.lower for own in ranges), upper=sum(own.upper for own in ranges))


def _training(course: Course, kind: str, side: int, neighbours: Neighbours) -> Training:
    """With the least shifts and rate, or for side 1 the most."""
    found = course.sampling
    values = _per_sample(course, kind, side)
    shift, steps, rate = float(values.max() if side else np.median(values)), len(values), found.rates[side]
    how = found.how
    if how in ("shuffle", "balls-in-bins") and found.detail != "as declared":
        steps = round(found.turns[side] / rate)
    elif how not in ("fixed-size", "shuffle", "balls-in-bins"):
        how, rate = "poisson", 1.0 if side else min(rate, 1.0) if found.how == "with replacement" else 0.0
    steps = -(-steps // 2) if not side and values.min() < 0.98 * shift else steps
    return Training(rate, 1 / max(shift, 1e-9), steps, how, neighbours, noise=kind)  # type: ignore[arg-type]
