"""What a guarantee leaves an attacker able to do, in figures that need no knowledge of ε."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from scipy import special

from accounting.events import Event
from accounting.plan import Plan
from accounting.pricing.curves import EPSILONS, Curve, chained_curve, most_caught, worst_curve
from accounting.validation import InvalidValueError, check_count, check_rate

RiskUnit = Literal["record", "person", "client", "unit"]

PRIORS = (0.001, 0.01, 0.1)
FALSE_ALARMS = (
    *(digits / 10**places for places in (6, 5, 4, 3) for digits in (10, 15, 20, 30, 50, 70)),
    *(twentieths / 20 for twentieths in range(2, 21)),
)
_PLURALS = {"record": "records", "person": "people", "client": "clients", "unit": "records (or clients)"}
_LEAST_FALSE_ALARMS = 1e-10
_MOST_SPREAD_OF_MU = 1.1


@dataclass(frozen=True)
class Risk:
    """The most that any attack can achieve against a mechanism, on average and for the worst data.

    The figures come from the mechanism's whole trade-off curve (Dong, Roth and Su, 2022), and are far below those of
    one (ε, δ) pair. Each is an upper bound. They limit what taking part adds, and not what a model teaches about
    everyone. They cover what the guarantee covers, and trust whom it trusts.

    Attributes:
        unit: Who is at risk: a record, a person, a client, or a "unit" that may be a record or a client.
        caught_at_1_percent: The share of members that an attack finds, if it wrongly names 1% of outsiders.
        advantage: The most by which its share of members exceeds its share of outsiders, at any threshold.
        auc: The area under its ROC curve. Guessing has 0.5.
        mu: The μ of Gaussian DP, for false-alarm rates from 1e-10 on. None if one μ describes the curve badly.

    >>> risk = Risk.of_events([Event(sample_rate=0.25, noise_multiplier=3.5546, steps=80)], unit="person")
    >>> risk.describe()
    'Of 100 people in the data, an attacker who wrongly names 1 in 100 outsiders can find at most 5.'
    >>> round(risk.advantage, 2), round(risk.auc, 2), round(risk.caught(0.1), 2)
    (0.25, 0.67, 0.26)
    """

    unit: RiskUnit
    caught_at_1_percent: float
    advantage: float
    auc: float
    mu: float | None
    _curve: bytes = field(repr=False)

    @classmethod
    def of_plans(
        cls,
        plans: Iterable[Plan],
        *,
        unit: RiskUnit = "record",
        units: int = 1,
        replaced: bool = False,
        one_party: bool = True,
    ) -> "Risk":
        """The risk at the worst of some parties, which hold disjoint data and have a plan each.

        Args:
            plans: With none, nothing is released, and an attack can only guess. A run without DP has no `Risk`.
            unit: Who is at risk. It changes only the words.
            units: How many of the plans' units belong to it, such as a person's rows.
            replaced: Whether those units change and stay. One record does that to its client, at client level.
            one_party: Whether they are all at one party. If not, the looser rule for any mechanism applies.
        """
        return cls._of_parties([plan.events for plan in plans], unit, units, replaced, one_party)

    @classmethod
    def of_events(
        cls, events: Iterable[Event], *, unit: RiskUnit = "record", units: int = 1, replaced: bool = False
    ) -> "Risk":
        """The risk of one party's `events`, such as its ledger's. The other arguments are those of `of_plans`."""
        return cls._of_parties([events], unit, units, replaced, True)

    @classmethod
    def of_curve(cls, curve: Curve, unit: RiskUnit) -> "Risk":
        """The risk for `unit` that a `curve` from `accounting.pricing.curves` leaves."""
        if unit not in _PLURALS:
            raise InvalidValueError("unit", f"must be one of {', '.join(_PLURALS)}, not {unit!r}")
        return _risk(curve.tobytes(), unit)

    @classmethod
    def _of_parties(
        cls, parties: Iterable[Iterable[Event]], unit: RiskUnit, units: int, replaced: bool, one_party: bool
    ) -> "Risk":
        units = check_count("units", units, least=1)
        if one_party:
            return cls.of_curve(worst_curve(parties, units, replaced), unit)
        return cls.of_curve(chained_curve(worst_curve(parties, 1, replaced), units), unit)

    def caught(self, false_alarms: float) -> float:
        """The largest share of members that an attack finds, if it wrongly names the share `false_alarms` of outsiders.

        It also bounds reconstruction, attribute inference and singling out: a guess that is right with chance κ
        without the unit's data is right with at most `caught(κ)` with them (Hayes et al., 2023).
        """
        return self._at([check_rate("false_alarms", false_alarms)])[0][1]

    @property
    def guesses(self) -> tuple[tuple[float, float], ...]:
        """For each of PRIORS: the chance that a guess is right without the unit's data, and the most with them."""
        return self._at(PRIORS)

    @property
    def curve(self) -> tuple[tuple[float, float], ...]:
        """Points for a plot: each of FALSE_ALARMS, which run from 1e-5 to 1, with the most members found."""
        return self._at(FALSE_ALARMS)

    def describe(self) -> str:
        """The risk of being found in the data, in one sentence. It is rounded up."""
        found = math.ceil(100 * Decimal(repr(self.caught_at_1_percent)))
        outcome = f"can find at most {found}" if found < 100 else "may find them all"
        return f"Of 100 {_PLURALS[self.unit]} in the data, an attacker who wrongly names 1 in 100 outsiders {outcome}."

    def as_dict(self) -> dict[str, Any]:
        """Every figure, and the sentence as `statement`, fit for JSON."""
        names = ("unit", "caught_at_1_percent", "advantage", "auc", "mu", "guesses", "curve")
        return {"statement": self.describe(), **{name: getattr(self, name) for name in names}}

    def _at(self, rates: Iterable[float]) -> tuple[tuple[float, float], ...]:
        grid = np.array(list(rates))
        return tuple(zip(grid.tolist(), most_caught(np.frombuffer(self._curve), grid).tolist(), strict=True))


@lru_cache(maxsize=256)
def _risk(packed: bytes, unit: RiskUnit) -> Risk:
    curve = np.frombuffer(packed)
    # The midpoint rule errs upwards on a concave curve. The cells are narrow at the ends, where it bends.
    edges = (1 - np.cos(np.linspace(0, np.pi, 257))) / 2
    middles = (edges[:-1] + edges[1:]) / 2
    auc = min(1.0, 0.5 + float(np.diff(edges) @ (most_caught(curve, middles) - middles)))
    caught = float(most_caught(curve, np.array([0.01]))[0])
    return Risk(unit, caught, _advantage(curve), auc, _mu(curve, caught), packed)


def _advantage(curve: Curve) -> float:
    """δ at ε = 0, or less if another point of the curve implies that."""
    return float(np.min(curve + (1 - curve) * np.tanh(EPSILONS / 2)))


def _mu(curve: Curve, caught_at_1_percent: float) -> float | None:
    """The largest Φ⁻¹(caught) − Φ⁻¹(false alarms). The curve is symmetric, so the half before its middle is enough."""
    middle = (1 - _advantage(curve)) / 2
    if middle <= _LEAST_FALSE_ALARMS or caught_at_1_percent == 1:
        return None
    # The curve is made of lines, so it is furthest from a Gaussian one where two of them meet.
    corners = -np.diff(curve) / np.diff(np.expm1(EPSILONS))
    inside, ends = (corners > _LEAST_FALSE_ALARMS) & (corners < middle), np.array([_LEAST_FALSE_ALARMS, middle])
    caught = np.r_[(np.exp(EPSILONS[:-1]) * corners + curve[:-1])[inside].clip(max=1), most_caught(curve, ends)]
    largest = float(np.max(special.ndtri(caught) - special.ndtri(np.r_[corners[inside], ends])))
    typical = float(special.ndtri(caught_at_1_percent) - special.ndtri(0.01))
    return max(0.0, largest) if largest <= _MOST_SPREAD_OF_MU * typical else None
