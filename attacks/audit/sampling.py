"""Tests of recorded samples: they are drawn as their sampler declares, such as by a coin for each unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accounting.events import Event
from accounting.ledger import OutsidePlanError
from accounting.samplers import POISSON, Sampler
from accounting.statistics import binomial_spread, rate_upper_limit
from attacks.audit.verdict import Check, Finding


@dataclass(frozen=True)
class Samples:
    """One party's samples for one release. `draws` hold ids from `population`."""

    name: str
    client: str
    first_round: int | None
    rate: float
    population: np.ndarray
    draws: list[np.ndarray]
    sampler: Sampler = POISSON

    @property
    def sizes(self) -> np.ndarray:
        return np.array([len(draw) for draw in self.draws])

    @property
    def turns(self) -> np.ndarray:
        """How often each unit was drawn."""
        positions = np.searchsorted(np.sort(self.population), np.concatenate(self.draws))
        return np.bincount(positions, minlength=len(self.population))


def check_sampling(check: Check, recorded: Sequence[Samples], alpha: float) -> None:
    """Add to `check` what is wrong with the samples: turns that their rule refuses, or coins that are not fair."""
    _check_turns(check, recorded)
    recorded = [s for s in recorded if s.sampler.tosses_coins and s.rate < 1 and len(s.population)]
    check.evidence["samples"] = sum(len(samples.draws) for samples in recorded)
    for name in (names := dict.fromkeys(samples.name for samples in recorded)):
        own = [samples for samples in recorded if samples.name == name]
        pools = [own, *([samples] for samples in own)]
        for pool in pools:
            if problem := _problem(check, pool, alpha / len(names) / 3 / len(pools)):
                first, (text, size) = pool[0], problem
                others = f" and {len(pool) - 1} more" if len(pool) > 1 else ""
                text = (
                    f"The samples for release {name!r} ({first.client}{others}, from round {first.first_round}) {text}."
                )
                check.findings.append(Finding(text, "mechanism", name, first.first_round, first.client, size))
                break


def _check_turns(check: Check, recorded: Sequence[Samples]) -> None:
    refused: dict[str, Finding] = {}
    for samples in recorded:
        name, sampler = samples.name, samples.sampler
        if not sampler.tosses_coins and sampler.event(Event(1, 1, len(samples.draws)), samples.rate).sample_rate < 1:
            doubt = f"Release {name!r} is priced as amplified by {sampler}, whose randomness was not tested."
            if doubt not in check.doubts:
                check.doubts.append(doubt)
        rule = sampler.start()
        if rule is None:
            continue
        try:
            for number, units in enumerate(samples.draws):
                rule.admit(number, units)
        except OutsidePlanError as error:
            text = f"The samples for release {name!r} ({samples.client}) break the rule of {sampler}: {error}."
            refused.setdefault(name, Finding(text, "mechanism", name, samples.first_round, samples.client))
    check.findings += refused.values()


def _problem(check: Check, pool: Sequence[Samples], level: float) -> tuple[str, float] | None:
    coins = [len(samples.draws) * len(samples.population) for samples in pool]
    drawn, declared = sum(int(s.sizes.sum()) for s in pool), float(np.average([s.rate for s in pool], weights=coins))
    ratio = drawn / sum(coins) / declared if declared else np.inf
    if 1 - rate_upper_limit(sum(coins) - drawn, sum(coins), level) > declared:
        return f"are drawn at {ratio:.3g} times the declared rate", ratio
    is_sparse = rate_upper_limit(drawn, sum(coins), level) < declared
    warning = f"Release {pool[0].name!r} samples at less than its declared rate, which costs accuracy."
    if is_sparse and warning not in check.warnings:
        check.warnings.append(warning)
    rates = [min(1.0, samples.rate * (ratio if is_sparse else 1)) for samples in pool]
    counted = {
        "their sizes": [(s.sizes, len(s.population), rate) for s, rate in zip(pool, rates, strict=True)],
        "the units' turns": [(s.turns, len(s.draws), rate) for s, rate in zip(pool, rates, strict=True)],
    }
    for what, groups in counted.items():
        if (spread := binomial_spread(groups, level)) is not None:
            return f"are not Poisson samples: {what} have {spread:.2g} times the variance that those would", spread
    return None
