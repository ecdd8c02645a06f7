"""A privacy guarantee as a whole statement. An ε means nothing without the rest of it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import Literal

from accounting.plan import Plan
from accounting.pricing.accountant import compose, headline_epsilon

Basis = Literal["accounted", "claimed", "none"]
Unit = Literal["record", "client"]
Neighbours = Literal["add-remove", "zero-out", "replace-one"]
Covered = Literal["messages", "releases", "global-model", "personal-models"]

_COVERED_IN_WORDS: dict[Covered, str] = {
    "messages": "every message that a client sends",
    "releases": "the noisy sums that are released",
    "global-model": "the global model",
    "personal-models": "the clients' own models",
}
_UNIT_IN_WORDS: dict[Unit, str] = {"record": "any one record{}", "client": "any one client, with all its records{},"}
_CHANGE_IN_WORDS: dict[Neighbours | None, str] = {
    "zero-out": "zeroing the vectors of",
    "replace-one": "replacing",
}
# PLD takes up to a second for each distinct plan.
_MOST_PLANS_FOR_PLD = 16


@dataclass(frozen=True)
class Guarantee:
    """A whole statement of (ε, δ)-differential privacy. The default one promises nothing.

    Attributes:
        basis: "accounted" when mechanisms enforced it, "claimed" when someone only says so, and otherwise "none".
        unit: What is protected: one record, or one client with all its records.
        neighbours: How two data sets that it makes hard to tell apart may differ.
        epsilon: The headline ε, by RDP.
        epsilon_pld: The tighter ε, by PLD, if it was computed.
        delta: The δ of both.
        trusted: The parties that must be honest.
        covers: What may be seen under it. All else is outside the guarantee.
        collusion: Where clients share the noise, some numbers of colluding clients, each with the ε against them.
    """

    basis: Basis = "none"
    unit: Unit | None = None
    neighbours: Neighbours | None = None
    epsilon: float = math.inf
    epsilon_pld: float | None = None
    delta: float | None = None
    trusted: tuple[str, ...] = ()
    covers: tuple[Covered, ...] = ()
    collusion: tuple[tuple[int, float], ...] = ()

    @classmethod
    def of_plans(
        cls,
        plans: Iterable[Plan],
        *,
        unit: Unit,
        delta: float,
        covers: Iterable[Covered],
        trusted: Iterable[str] = (),
    ) -> "Guarantee":
        """The guarantee of parties that hold disjoint data and have a plan each: the largest ε, not the sum."""
        distinct = set(plans)
        tight = [compose(p.events, delta).pld for p in distinct] if len(distinct) <= _MOST_PLANS_FOR_PLD else [None]
        known = [figure for figure in tight if figure is not None]
        return cls(
            basis="claimed" if any(plan.claimed for plan in distinct) else "accounted",
            unit=unit,
            neighbours="add-remove",
            epsilon=max(headline_epsilon(plan.events, delta) for plan in distinct),
            epsilon_pld=max(known) if len(known) == len(tight) else None,
            delta=delta,
            trusted=tuple(trusted),
            covers=tuple(covers),
        )

    @property
    def trust(self) -> str:
        """Who must be honest, and what is left if more clients collude."""
        if not self.trusted:
            return "The server need not be trusted."
        relies = f"It relies on the {_listed(self.trusted)} being honest."
        cases = [f"{format_epsilon(epsilon)} with {count:,}" for count, epsilon in self.collusion]
        return f"{relies} If clients collude with the server, ε is {_listed(cases)} of them." if cases else relies

    def describe(self, data: str | None = None) -> str:
        """The guarantee in plain words. `data` names the records that it protects, if those are not all."""
        if self.basis == "none" or self.unit is None or self.epsilon == math.inf:
            return "No differential-privacy guarantee: nothing limits what is revealed about a record or a client."
        tight = "" if self.epsilon_pld is None else f", or {format_epsilon(self.epsilon_pld)} by the tighter PLD method"
        figures = f"ε = {format_epsilon(self.epsilon)} by RDP{tight}, at δ = {self.delta:g}"
        factor = f"{math.exp(self.epsilon):,.3g}" if self.epsilon < 6.9 else f"e^{format_epsilon(self.epsilon)}"
        change = _CHANGE_IN_WORDS.get(self.neighbours, "adding or removing")
        opening = f"Claimed, and not enforced: {change}" if self.basis == "claimed" else change.capitalize()
        unit = _UNIT_IN_WORDS[self.unit].format(f" of {data}" if data else "")
        return (
            f"{opening} {unit} makes no outcome more than {factor} times as likely, "
            f"apart from a chance of δ ({figures}). "
            f"This covers {_listed([_COVERED_IN_WORDS[item] for item in self.covers])}, and nothing else. "
            f"{self.trust}"
        )


def format_epsilon(epsilon: float, digits: int = 3, *, down: bool = False) -> str:
    """Rounded up, or `down` for a lower bound, so that a printed ε never says more than the computed one."""
    if epsilon == math.inf:
        return "inf"
    context = Context(digits, ROUND_FLOOR if down else ROUND_CEILING)
    return f"{float(context.create_decimal(repr(float(epsilon)))):g}"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(items) if len(items) <= 2 else f"{', '.join(items[:-1])} and {items[-1]}"
