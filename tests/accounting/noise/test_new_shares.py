"""A new noise process needs one file: here, each party's share of Gaussian noise that is added jointly."""

import math
import pickle
from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from accounting import InvalidValueError, Mechanism, OutsidePlanError, Plan, Release, Stage, Tape, calibrate_plan
from accounting.mechanisms.clipping import Contributed, Vectors
from accounting.mechanisms.stack import MechanismStack, Party
from accounting.noise.processes import Gaussian, Laplace
from accounting.streams import Streams
from attacks.audit import Check
from attacks.audit.noise import NoiseSample, check_noise


@dataclass(frozen=True)
class Share(Gaussian):
    """The sum of `honest` parties' shares has the noise that the stage is priced at."""

    honest: int

    def draw(self, out, streams, scales):
        super().draw(out, streams, scales / math.sqrt(self.honest))

    def to_normal(self, values):
        return values * math.sqrt(self.honest)


def plan(noise):
    return Plan.repeated("sum", sample_rate=0.25, steps=80, noise_multiplier=3, noise=noise)


def release(plans, size=20_000):
    tapes = [Tape() for _ in plans]
    parties = [Party(own, np.arange(4), Streams.from_seed(0).child(k), tapes[k]) for k, own in enumerate(plans)]
    with MechanismStack(parties).sample(0.25) as sample:
        out = torch.empty(len(plans), size)
        sample.release("sum", lambda b: Contributed(Vectors(torch.zeros(*b.units.shape, size))), clip=2, out=out)
    return out, [tape.entries[0] for tape in tapes]


def test_the_shares_add_up_to_the_noise_that_is_priced():
    shares, _ = release([plan(Share(9))] * 9)
    assert shares.std(1).tolist() == pytest.approx([3 * 2 / 3] * 9, rel=0.02)
    assert float(shares.sum(0).std()) == pytest.approx(3 * 2, rel=0.02)
    assert plan(Share(9)).events == plan("gaussian").events
    assert calibrate_plan(plan(Share(9)), 1).stages[0].noise_multiplier == pytest.approx(9.237, abs=0.001)


@pytest.mark.parametrize(("drawn", "is_short"), [(Share(9), False), (Share(10), True)])
def test_the_audit_expects_a_share(drawn, is_short):
    check, (_, entries) = Check("noise"), release([plan(drawn)] * 3)
    normal = [Share(9).to_normal(entry.output.numpy() / 6) for entry in entries]
    check_noise(check, [NoiseSample.of("sum", str(k), 1, row, whole=True) for k, row in enumerate(normal)], 0.01)
    assert entries[0].process == drawn
    assert bool(check.findings) == is_short


def test_a_plan_with_a_new_process_is_still_a_value():
    assert {pickle.loads(pickle.dumps(plan(Share(9)))), plan(Share(9)).scaled(1)} == {plan(Share(9))}
    assert "noise=Share(honest=9)" in repr(plan(Share(9)))
    for saved, loaded in ((Share(9), Share(8)), (Share(9), "gaussian"), ("gaussian", Share(9))):
        with pytest.raises(InvalidValueError, match="this plan"):
            Mechanism(plan(loaded), 4).load_state_dict(Mechanism(plan(saved), 4).state_dict())


def test_a_built_in_process_and_its_name_make_the_same_plan():
    assert plan(Laplace()) == plan("laplace")
    assert replace(Release("a"), noise=Laplace()).noise == "laplace"
    assert Release("a").process == Gaussian()


def test_what_is_not_a_frozen_value_is_refused():
    class Undecorated(Gaussian):
        pass

    for noise in (Undecorated(), Share([9]), Share, "normal", None):
        with pytest.raises(InvalidValueError, match="noise must"):
            Release("a", noise=noise)
    with pytest.raises(InvalidValueError, match="must be a Sampler"):
        Stage((Release("a"),), 1, 1, sampler="poisson")


def test_two_processes_share_neither_a_sample_nor_a_stack():
    with pytest.raises(InvalidValueError, match="two stages"):
        Stage((Release("a"), Release("b", noise=Share(9))), 1, 1)
    with pytest.raises(OutsidePlanError, match="not as one noisy sum"):
        release([plan("gaussian"), plan(Share(9))])
