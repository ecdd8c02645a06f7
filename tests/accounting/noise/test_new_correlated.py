"""A new noise process and a new sampler need one file: here, BLT noise on a fixed cycle of turns.

The expected sensitivities and errors are jax_privacy's.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

import privfed
from accounting import (
    Event,
    InvalidValueError,
    Mechanism,
    OutsidePlanError,
    Plan,
    Release,
    Stage,
    calibrate_plan,
    compose,
)
from accounting.mechanisms.stack import MechanismStack
from accounting.noise.processes import Gaussian, NoiseState
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.samplers import POISSON, Sampler, TurnRule
from attacks.audit import Check
from attacks.audit.sampling import Samples, check_sampling
from privfed.auditing.replay import checks
from privfed.methods import FedAvg


@dataclass(frozen=True)
class Cycle(Sampler):
    """Unit u has the turns u, u + separation, u + 2 × separation, and so on."""

    separation: int

    def chooses(self, units, rates, keys, draws):
        return (units.ids - np.repeat(draws, units.counts)) % self.separation == 0

    def event(self, unsampled, rate):
        return replace(unsampled, steps=math.ceil(unsampled.steps / self.separation))

    def start(self):
        return Separation(self.separation)


class Separation(TurnRule):
    def __init__(self, least):
        self.least, self.last_turns = least, {}

    def admit(self, number, units):
        if any(number - self.last_turns.get(unit, -math.inf) < self.least for unit in units.tolist()):
            raise OutsidePlanError(f"sample {number} gives a unit an early turn")
        self.last_turns.update(dict.fromkeys(units.tolist(), number))


@dataclass(frozen=True)
class Blt(Gaussian):
    """Noise S⁻¹Z, where S is Toeplitz with c₀ = 1 and cⱼ = Σ weight·decay^(j − 1)."""

    decays: tuple[float, ...]
    weights: tuple[float, ...]

    def event(self, noise_multiplier, samples, sampler, rate):
        if not isinstance(sampler, Cycle):
            raise InvalidValueError("sampler", "must be a Cycle")
        if samples == 0:
            return Event(1, noise_multiplier, 0)
        column = np.r_[1, np.power(self.decays, np.arange(samples - 1)[:, None]) @ self.weights]
        worst = np.convolve(np.arange(samples) % sampler.separation == 0, column)[:samples]
        return Event(1, noise_multiplier / np.linalg.norm(worst))

    def start(self):
        return Buffers(self)


class Buffers(NoiseState):
    def __init__(self, blt):
        self.decays, self.weights = np.array(blt.decays)[:, None], np.array(blt.weights)
        self.buffers = np.zeros_like(self.decays)

    def correlate(self, fresh):
        noise = fresh - self.weights @ self.buffers
        self.buffers = self.decays * self.buffers + noise
        return noise

    def whiten(self, noise):
        fresh = noise + self.weights @ self.buffers
        self.buffers = self.decays * self.buffers + noise
        return fresh


BLT = Blt((0.9,), (0.5,))


def plan(steps=200, separation=20, noise=BLT, multiplier=1.0):
    return Plan.repeated(
        "sum", sample_rate=1, steps=steps, noise_multiplier=multiplier, noise=noise, sampler=Cycle(separation)
    )


def step(mechanism, size=1, clip=1.0, sampler=None):
    with mechanism.sample(1, sampler) as sample:
        return sample.units.tolist(), sample.release("sum", torch.zeros(len(sample.units), size), clip=clip).numpy()


def test_the_whole_run_is_priced_as_one_gaussian_release():
    mu = math.sqrt(27.717089587832692) / 7
    assert plan(multiplier=7).events == (Event(1, plan(multiplier=7).events[0].noise_multiplier, 1),)
    assert compose(plan(multiplier=7).events).pld == pytest.approx(gaussian_epsilon(mu, 1e-5))
    assert plan(noise="gaussian").events == (Event(1, 1, 10),)


def test_it_is_calibrated_and_spends_its_budget_as_it_goes():
    mechanism = Mechanism(calibrate_plan(plan(), 3), 40, seed=0)
    spent = []
    for _ in range(2):
        spent.append(mechanism.ledger.spent().rdp)
        turns = [step(mechanism)[0] for _ in range(100)]
    assert turns[:2] == turns[20:22] == [[0, 20], [1, 21]]
    assert 0 == spent[0] < spent[1] < 2.999 < mechanism.ledger.spent().rdp <= 3
    with pytest.raises(OutsidePlanError, match="budget is spent"):
        step(mechanism)


def test_the_noise_is_the_independent_noise_through_the_filter_whatever_the_clip_norm():
    correlated, independent = (Mechanism(plan(noise=noise, multiplier=2), 1, seed=0) for noise in (BLT, "gaussian"))
    noise = np.array([step(correlated, 5, clip)[1] / clip for clip in (1, 3, 0.5, 2)])
    fresh = np.array([step(independent, 5)[1] for _ in range(4)])
    assert noise[3] == pytest.approx(np.array([1, -0.5, -0.2, -0.08]) @ fresh[::-1], abs=1e-5)


def test_the_running_sums_have_the_known_error():
    mechanism = Mechanism(plan(), 1, seed=0)
    # The standard error of this many random walks' mean square is about 0.4%.
    sums = np.cumsum([step(mechanism, 50_000)[1] for _ in range(200)], axis=0)
    assert np.square(sums).mean() == pytest.approx(4.0790, rel=0.02)


def test_the_ledger_refuses_an_early_turn_and_another_sampler(monkeypatch):
    mechanism = Mechanism(plan(), 40, seed=0)
    with pytest.raises(OutsidePlanError, match=r"planned with Cycle\(separation=20\)"):
        step(mechanism, sampler=POISSON)
    monkeypatch.setattr(Cycle, "chooses", lambda self, units, rates, keys, draws: units.ids == draws[0] % 19)
    for _ in range(19):
        step(mechanism)
    with pytest.raises(OutsidePlanError, match="early turn"):
        step(mechanism)
    assert mechanism.ledger.samples_used == [19]


def test_the_rate_picks_the_sampler_unless_stages_share_it():
    cycle = plan().stages[0]
    assert step(Mechanism(Plan((Stage((Release("count"),), 0.5, 1), cycle)), 40))[0] == [0, 20]
    mechanism = Mechanism(Plan((Stage((Release("count"),), 1, 1), cycle)), 40)
    with pytest.raises(InvalidValueError, match="sampler must be given"):
        step(mechanism)
    assert step(mechanism, sampler=Cycle(20))[0] == [0, 20]


def test_correlated_noise_has_its_sample_to_itself():
    with pytest.raises(InvalidValueError, match="once a sample"):
        Stage((Release("sum", repeats=2, noise=BLT),), 1, 1, sampler=Cycle(2))


def test_a_resume_needs_the_consent_of_whatever_lost_its_memory(monkeypatch):
    first, second = (Mechanism(plan(), 40, seed=0) for _ in range(2))
    step(first)
    for forgetful in (Buffers, Separation):
        with pytest.raises(InvalidValueError, match=f"{forgetful.__name__} has lost"):
            second.load_state_dict(first.state_dict())
        monkeypatch.setattr(forgetful, "resume", lambda self, count: None)
    second.load_state_dict(first.state_dict())
    assert step(second)[0] == [1, 21]


def test_the_audit_holds_samples_to_the_rule_and_doubts_what_it_cannot_test():
    @dataclass(frozen=True)
    class Amplifies(Cycle):
        def event(self, unsampled, rate):
            return replace(unsampled, sample_rate=rate)

    def verdict(sampler, *turns):
        check = Check("sampling")
        check_sampling(check, [Samples("sum", "a", 1, 0.5, np.arange(2), list(np.c_[list(turns)]), sampler)], 0.01)
        return check.verdict

    assert verdict(Cycle(2), 0, 1, 0) == "not refuted"
    assert verdict(Cycle(2), 0, 1, 1) == "refuted"
    assert verdict(Amplifies(2), 0, 1, 0) == "inconclusive"


class Correlated(FedAvg):
    def plans(self):
        (stage,) = super().plans()[0].stages
        return [Plan((replace(stage, releases=(replace(stage.releases[0], noise=BLT),), sampler=Cycle(2)),))]


class ForgetsItsBuffers(MechanismStack):
    def draw_noise(self, out, scales, noise):
        super().draw_noise(out, scales, noise)
        for party in self.parties:
            party.noise_states["update"] = BLT.start()


class NotCorrelated(Correlated):
    def run(self, federation):
        federation.mechanism_type = ForgetsItsBuffers
        return super().run(federation)


@pytest.mark.parametrize(("method", "refuted_by"), [("Correlated", []), ("NotCorrelated", ["noise and sampling"])])
def test_a_method_trains_and_is_audited_with_them(method, refuted_by, monkeypatch):
    monkeypatch.setattr(checks, "FULL", checks.Effort(False, 1000, 2))
    small = {"model": "linear", "settings": {"rounds": 4}, "clients": 8, "epsilon": 3}
    result = privfed.audit(method=f"{__file__}:{method}", privacy="client", isolate=False, **small)
    assert [check.name for check in result.checks if check.verdict != "not refuted"] == refuted_by
    assert result.checks[0].evidence["supported_epsilon"] > 2.5
