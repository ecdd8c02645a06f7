"""BLT noise on a fixed cycle of turns.

The expected sensitivities and errors are jax_privacy's.
"""

import json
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
from accounting.correlated import Blt, Buffers
from accounting.cycle import Cycle
from accounting.mechanisms.stack import MechanismStack
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.pricing.sensitivity import Turns
from accounting.samplers import POISSON
from attacks.audit import Check
from attacks.audit.sampling import Samples, check_sampling
from privfed.auditing.replay import checks
from privfed.methods import FedAvg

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


def test_another_stage_leaves_the_cycle_alone():
    mechanism = Mechanism(Plan((Stage((Release("count"),), 0.5, 9), plan(separation=2).stages[0])), 4, seed=0)
    for turn in ([0, 2], [1, 3], [0, 2]):
        with mechanism.sample(0.5) as sample:
            sample.release("count", torch.ones(len(sample.units), 1), clip=1)
        assert step(mechanism)[0] == turn


def test_buffers_and_turns_survive_a_resume_and_a_reset_is_logged(caplog):
    first, kept, reset = (Mechanism(plan(), 40, seed=0) for _ in range(3))
    for _ in range(3):
        step(first, 5)
    kept.load_state_dict(json.loads(json.dumps(first.state_dict(secrets=True))))
    assert not caplog.text
    assert "secret_noise" not in first.state_dict()
    reset.load_state_dict(first.state_dict())
    assert "starts afresh" in caplog.text
    with pytest.raises(InvalidValueError, match="before the first release"):
        first.load_state_dict(first.state_dict())
    (turn, noise), (kept_turn, kept_noise), (reset_turn, reset_noise) = (step(own, 5) for own in (first, kept, reset))
    assert turn == kept_turn == reset_turn == [3, 23]
    assert noise.tolist() == kept_noise.tolist() != reset_noise.tolist()


def test_a_resume_is_refused_by_whatever_lost_its_memory(monkeypatch):
    first, second = (Mechanism(plan(), 40, seed=0) for _ in range(2))
    step(first)
    for forgetful in (type(Cycle(2).start()), Buffers):
        monkeypatch.delattr(forgetful, "resume")
        with pytest.raises(InvalidValueError, match=f"{forgetful.__name__} has lost"):
            second.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("rounds", "separation", "ratio"), [(40, 1, 1), (40, 10, 0.511), (200, 20, 0.334), (2000, 400, 0.115)]
)
def test_the_fit_lowers_the_error_of_independent_noise(rounds, separation, ratio):
    fitted, turns = Blt.fitted(rounds, separation), Turns(rounds, separation)
    error = fitted.sensitivity_squared(turns) * fitted.mean_error(rounds)
    assert math.sqrt(error / (turns.count * (rounds + 1) / 2)) == pytest.approx(ratio, abs=0.002)
    assert BLT.mean_error(200) == pytest.approx(4.079018644494834)


@pytest.mark.parametrize(
    "fields", [((1.1,), (0.5,)), ((0.9,), (-0.1,)), ((0.9, 0.5), (0.6, 0.6)), ((0.9,), ()), ((), ())]
)
def test_buffers_whose_price_would_not_hold_are_refused(fields):
    with pytest.raises(InvalidValueError, match=r"decays|weights"):
        Blt(*fields)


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
