import math

import pytest
import torch

from accounting import Tape
from privfed.engine.messages import ModelWeights
from privfed.methods import FedAvg
from privfed.methods.parts.server_step import Server, StepSettings
from tests.privfed.federations import holding, recipe, records, run

SAME = {"learning_rate": 0.1, "sample_rate": 0.5}


def weights_of(*arguments, **settings):
    return run(recipe(*arguments, **{**SAME, **settings}))[0].weights


@pytest.mark.parametrize("level", ["none", "record"])
@pytest.mark.parametrize("method", ["local", "pooled"])
def test_fedavg_with_one_client_is_local_and_pooled_training(method, level):
    assert torch.allclose(weights_of("fedavg", level, [40]), weights_of(method, level, [40]), atol=1e-6)


def test_fedavg_with_one_full_batch_step_is_gradient_descent_on_the_union():
    descent = {"sample_rate": 1.0, "local_steps": 1}
    assert torch.allclose(
        *(weights_of(name, "none", [5, 50, 15], **descent) for name in ("fedavg", "pooled")), atol=1e-6
    )


@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_fedprox_without_its_term_is_fedavg(level):
    assert torch.equal(weights_of("fedprox", level, mu=0.0), weights_of("fedavg", level))


def test_the_proximal_term_pulls_by_mu_times_the_distance():
    def update(method, **settings):
        return run(recipe(method, rounds=1, **SAME, **settings))[1][1].payload.values

    first_step = update("fedavg", local_steps=1)
    assert torch.allclose(update("fedprox", mu=2.0), update("fedavg") - 0.1 * 2.0 * first_step, atol=1e-6)


@pytest.mark.parametrize("level", ["none", "record"])
def test_scaffolds_first_round_is_fedavgs(level):
    assert torch.allclose(weights_of("scaffold", level, rounds=1), weights_of("fedavg", level, rounds=1), atol=1e-6)
    assert not torch.allclose(weights_of("scaffold", level), weights_of("fedavg", level), atol=1e-4)


def test_scaffolds_variate_is_the_mean_of_the_clients_variates():
    outcome, seen = run(recipe("scaffold", rounds=5, participation=0.67))
    changes = [message.payload.values.sum(0) for message in seen if message.name == "control change"]
    for round_, variate in enumerate(message for message in seen if message.name == "control"):
        assert torch.allclose(variate.payload.values[0], sum(changes[:round_], torch.zeros(1)) / 3, atol=1e-5)
    assert outcome.bytes_sent == 2 * run(recipe("fedavg", rounds=5, participation=0.67))[0].bytes_sent


def replay_changes_the_view(method, level, observer):
    shared = recipe(method, level)
    tapes = tuple(Tape() for _ in shared.plans)
    _, recorded = run(shared, observer, held=holding(tapes=tapes))
    other = holding((7, 31, 12), seed=9, tapes=tuple(tape.replay() for tape in tapes))
    _, replayed = run(shared, observer, records(seed=9), other)
    assert len(recorded) == len(replayed) > 0
    return any(not torch.equal(a.payload.values, b.payload.values) for a, b in zip(recorded, replayed, strict=True))


@pytest.mark.parametrize(
    ("method", "level", "observer"),
    [
        *((method, "record", "server") for method in ("fedavg", "fedprox", "scaffold")),
        *((method, "client", "participant") for method in ("fedavg", "fedprox", "scaffold")),
        ("local", "record", "final-model"),
        ("pooled", "record", "final-model"),
        ("pooled", "client", "final-model"),
    ],
)
def test_covered_views_depend_on_data_only_through_the_mechanism(method, level, observer):
    assert not replay_changes_the_view(method, level, observer)


@pytest.mark.parametrize(("method", "observer"), [("fedavg", "server"), ("local", "final-model")])
def test_uncovered_views_do_change_under_replay(method, observer):
    assert replay_changes_the_view(method, "client", observer)


@pytest.mark.parametrize("level", ["record", "client"])
@pytest.mark.parametrize("method", ["fedavg", "fedprox", "scaffold", "pooled"])
def test_ledgers_spend_their_plans_and_double_with_the_rounds(method, level):
    short, long = (run(recipe(method, level, rounds=rounds))[0].ledgers for rounds in (3, 6))
    assert [2 * ledger.releases.total() for ledger in short] == [ledger.releases.total() for ledger in long]
    assert all(ledger.events == ledger.plan.events != () for ledger in long)


@pytest.mark.parametrize("model", ["mlp", "convnet-small"])
@pytest.mark.parametrize("method", ["fedavg", "scaffold", "pooled"])
def test_a_round_without_clients_is_noised_and_charged(method, model):
    empty = recipe(method, "client", model=model, participation=1e-4, local_steps=1)
    outcome, _ = run(empty)
    assert outcome.ledgers[0].releases["update"] == 3
    assert (outcome.weights != empty.network.initial_weights).all()


def test_sampling_clients_earns_no_amplification_at_record_level():
    outcome, _ = run(recipe(level="record", rounds=6, participation=0.34, sample_rate=0.5))
    assert [(event.sample_rate, event.steps) for ledger in outcome.ledgers for event in ledger.events] == [(0.5, 4)] * 3


@pytest.mark.parametrize("level", ["record", "client"])
@pytest.mark.parametrize("method", ["fedavg", "scaffold", "pooled"])
def test_a_nan_record_and_an_idle_client_leave_the_model_finite(method, level):
    data = records()
    data.x[0] = math.nan
    outcome, _ = run(recipe(method, level, sample_rate=1.0), data=data, held=holding((20, 0, 20)))
    assert outcome.weights.isfinite().all()


def test_a_client_smaller_than_the_batch_trains_on_all_its_rows_and_says_so():
    small = recipe(level="record", sizes=[10, 128], batch_size=64)
    assert [plan.stages[0].sample_rate for plan in small.plans] == [1, 0.5]
    assert "rate 1" in small.algorithm.notes()[0]
    assert run(recipe(sizes=[5], batch_size=32))[1][1].payload.values.norm() > 0


def test_an_exact_mean_is_refused_at_client_level():
    class Careless(FedAvg):
        def run(self, federation):
            for cohort in federation.rounds(1):
                cohort.mean(cohort.broadcast("weights", ModelWeights(federation.initial_weights())))

    with pytest.raises(RuntimeError, match="only noisy means"):
        run(recipe(Careless, "client"))


def test_server_momentum_and_averaging_follow_their_formulas():
    server = Server(StepSettings(server_momentum=0.5, averaged_share=0.5), torch.zeros(1), steps=4)
    assert [float(server.step(torch.ones(1))) for _ in range(4)] == [1, 2.5, 4.25, 6.125]
    assert float(server.model) == (4.25 + 6.125) / 2


@pytest.mark.parametrize("method", ["fedavg", "fedprox", "scaffold", "pooled", "crfed"])
@pytest.mark.parametrize("level", ["record", "client"])
def test_they_change_the_model_and_not_the_plan(method, level):
    plain, *others = (recipe(method, level, **own) for own in ({}, {"server_momentum": 0.5}, {"averaged_share": 0.9}))
    for other in others:
        assert other.plans == plain.plans
        assert not torch.allclose(run(other)[0].weights, run(plain)[0].weights)
