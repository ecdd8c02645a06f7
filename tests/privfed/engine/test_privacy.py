"""Schedules become plans, and a new kind of privacy needs one file: here, noise in shares under a secure sum."""

import math
from dataclasses import dataclass, replace

import pytest
import torch

from accounting import OutsidePlanError, Plan, calibrate_plan
from accounting.noise.processes import Gaussian
from accounting.streams import Streams
from privfed import InputError
from privfed.engine.privacy import PRIVACY, RecordPrivacy
from privfed.engine.recipe import Recipe
from privfed.methods import ClientSums, FedAvg, LocalSGD, RecordSums, Schedule
from tests.privfed.federations import recipe, run, taped

FEDAVG = Schedule(10, (LocalSGD(3, 0.1, (0.5, 0.25, 0.25, 0.25), 1.0), ClientSums("update")), participation=0.5)


def test_one_schedule_gives_each_level_its_plans():
    plain, record, client = (PRIVACY[level].plans(FEDAVG, 4, 1.0, 1e-5) for level in ("none", "record", "client"))
    assert plain == []
    assert record == [Plan.repeated("gradient", sample_rate=rate, steps=5 * 3) for rate in (0.5, 0.25, 0.25, 0.25)]
    assert client == [Plan.repeated("update", sample_rate=0.5, steps=10)]


def test_shares_divide_the_budget():
    schedule = Schedule(4, (RecordSums("often", share=0.8),), besides=(RecordSums("once", share=0.2),))
    once, often = PRIVACY["record"].plans(schedule, 2, 1.0, 1e-5)[0].stages
    assert (once.samples, often.samples) == (1, 4)
    assert (4 / often.noise_multiplier**2) / (1 / once.noise_multiplier**2) == pytest.approx(4, rel=0.15)


@pytest.mark.parametrize(("level", "work"), [("record", ClientSums("update")), ("client", RecordSums("gradient"))])
def test_a_level_with_nothing_to_add_noise_to_is_refused(level, work):
    with pytest.raises(InputError, match=f"nothing would get noise at {level} level"):
        PRIVACY[level].plans(Schedule(3, (work,)), 4, 1.0, 1e-5)


@pytest.mark.parametrize("level", ["record", "client"])
def test_a_run_that_does_more_than_its_schedule_is_stopped(level):
    class Understates(FedAvg):
        def plans(self):
            return self.facts.privacy.plans(replace(self.schedule(), rounds=2), 3, 1.0, 1e-5)

    with pytest.raises(OutsidePlanError):
        run(recipe(Understates, level))


@dataclass(frozen=True)
class Share(Gaussian):
    honest: int

    def draw(self, out, streams, scales):
        super().draw(out, streams, scales / math.sqrt(self.honest))


@dataclass(frozen=True)
class SharedNoise(RecordPrivacy):
    noise_added_by = "each client, in part"
    trusted = ("secure sum",)
    covers = ("releases", "global-model")

    def plans(self, schedule, clients, epsilon, delta):
        sgd = schedule.each_round[0]
        assert sgd.steps == 1, "a second step would be taken at weights that only one share protects"
        plan = Plan.repeated("gradient", sample_rate=sgd.sample_rates[0], steps=schedule.rounds, noise=Share(clients))
        return [plan] * clients


def test_fedavg_runs_unchanged_under_a_new_privacy():
    usual = recipe(level="record", local_steps=1)
    method = FedAvg(replace(usual.algorithm.facts, privacy=SharedNoise()), usual.algorithm.settings.model_dump())
    plans = tuple(calibrate_plan(plan, 3.0) for plan in method.plans())
    tapes, outcome, _ = taped(Recipe(method, usual.network, plans, Streams.from_seed(0)))
    noise = sum(torch.stack([entry.output - entry.before_noise for entry in tape.entries]) for tape in tapes)
    assert float(noise.std()) == pytest.approx(usual.plans[0].stages[0].noise_multiplier, rel=0.05)
    assert outcome.ledgers[0].events == usual.plans[0].events
    assert (method.trusted(), method.covers()) == (("secure sum",), ("releases", "global-model"))
