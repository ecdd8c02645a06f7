"""Local epochs, momentum, weight decay and the cosine rate."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import privfed
from accounting.mechanisms.sampling import BlockLimits
from privfed import InputError
from privfed.auditing.replay import checks
from privfed.engine import cohort
from privfed.engine.pooled_noise import ServerRecordPrivacy
from privfed.engine.privacy import PRIVACY
from privfed.engine.simulation import run_stack
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.settings import check_tables, layered, settings_for
from privfed.methods import FedAvg
from privfed.methods.baselines.fedavg import FedAvgSettings
from privfed.methods.registry import find_method
from privfed.models.networks import layers
from tests.privfed.federations import holding, named, plain_recipe, records, run

SIZES = (3, 47, 20)
PAPER = {"local_epochs": 2, "momentum": 0.9, "weight_decay": 0.01, "learning_rate_schedule": "cosine"}
SHORT = {"rounds": 3, "learning_rate": 0.05, "batch_size": 10}


@pytest.fixture
def batches(monkeypatch):
    """Each round's list of steps, each with every client's rows."""
    seen, real = [], cohort.shuffled_batches

    def kept(*arguments):
        seen.append(list(real(*arguments)))
        return seen[-1]

    monkeypatch.setattr(cohort, "shuffled_batches", kept)
    return seen


@pytest.mark.parametrize(
    ("method", "mu", "model"),
    [
        ("fedavg", 0, "convnet-small"),
        ("fedprox", 0.5, "mlp"),
        pytest.param("fedavg", 0, "wide", marks=pytest.mark.sweep),
    ],
)
def test_epochs_are_torchs_sgd_on_shuffled_batches(method, mu, model, batches, float64, monkeypatch):
    if model == "wide":  # as if its linear layer were large
        model = "convnet-small"
        monkeypatch.setattr(layers, "_LARGE_MATRIX", 0)
    recipe, data = plain_recipe(method, "none", SIZES, model, **PAPER, **SHORT, **({"mu": mu} if mu else {})), records()
    if mu:
        recipe.network.limits = BlockLimits(units=4, lanes=2)  # so that a batch spans several blocks
    found, module = run(recipe)[0].weights[0], copy.deepcopy(recipe.network.module)
    weights, starts = recipe.network.initial_weights, np.cumsum([0, *SIZES])
    timer = torch.optim.SGD([torch.zeros(1)], 0.05)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(timer, 3)
    for steps in batches:
        trained = []
        for client, size in enumerate(SIZES):
            own = [rows for step in steps if len(rows := step.split()[client])]
            assert [len(rows) for rows in own] == 2 * [min(10, size - first) for first in range(0, size, 10)]
            passes = np.concatenate(own).reshape(2, size)
            assert (np.sort(passes) == starts[client] + np.arange(size)).all()
            assert size < 10 or (passes[0] != passes[1]).any()
            vector_to_parameters(weights.clone(), module.parameters())
            sgd = torch.optim.SGD(module.parameters(), cosine.get_last_lr()[0], momentum=0.9, weight_decay=0.01)
            for rows in own:
                sgd.zero_grad()
                distance = (parameters_to_vector(module.parameters()) - weights).square().sum()
                (torch.nn.functional.cross_entropy(module(data.x[rows]), data.y[rows]) + mu / 2 * distance).backward()
                sgd.step()
            trained.append(parameters_to_vector(module.parameters()).detach() * size / sum(SIZES))
        weights = sum(trained)
        timer.step()
        cosine.step()
    assert len(batches) == 3
    assert (found - weights).abs().max() < 1e-10


@pytest.mark.parametrize("method", ["fedavg", pytest.param("crfed", marks=pytest.mark.sweep)])
def test_at_record_level_each_client_is_charged_its_own_steps(method):
    recipe = plain_recipe(method, "record", SIZES, noise=2.0, **PAPER, **SHORT)
    assert [plan.stages[-1].samples for plan in recipe.plans] == [3 * 2, 3 * 9, 3 * 4]
    ledgers = run(recipe)[0].ledgers
    assert [set(ledger.events) for ledger in ledgers] == [set(plan.events) for plan in recipe.plans]


def test_without_noise_or_clipping_the_private_steps_are_the_plain_ones(float64):
    whole = PAPER | SHORT | {"batch_size": 50, "clip": 1e4}
    plain, private = (plain_recipe("fedavg", level, SIZES, noise=0, **whole) for level in ("none", "record"))
    assert torch.allclose(run(plain)[0].weights, run(private)[0].weights, atol=1e-9)


def test_a_client_that_steps_on_alone_keeps_its_own_weights_and_place(float64):
    def update(**length):
        recipe = plain_recipe("fedavg", "record", SIZES, noise=0, **SHORT, **length)
        return named(run(recipe)[1], "update")[0].payload.values

    by_epochs = update(local_epochs=1)
    for client, steps in enumerate([1, 5, 2]):
        assert torch.allclose(by_epochs[client], update(local_steps=steps)[client], atol=1e-12)


@pytest.mark.parametrize("level", ["none", "record", "client"])
@pytest.mark.parametrize(
    "method",
    ["pooled", *(pytest.param(own, marks=pytest.mark.sweep) for own in ("fedavg", "scaffold", "local", "crfed"))],
)
def test_no_setting_is_ignored(method, level):
    def weights(**more):
        return run(plain_recipe(method, level, SIZES, noise=0.1, **SHORT, **more))[0].weights

    usual = weights(local_steps=2)
    for key, value in PAPER.items():
        length = {} if key == "local_epochs" else {"local_steps": 2}
        assert (weights(**length, **{key: value}) - usual).abs().max() > 1e-6, key


@pytest.mark.sweep
@pytest.mark.parametrize("level", ["none", "record", "client"])
@pytest.mark.parametrize("method", ["fedavg", "scaffold", "local", "pooled", "crfed"])
def test_a_federation_runs_the_same_alone_and_in_a_stack(method, level, float64):
    recipe = plain_recipe(method, level, SIZES, noise=0.1, participation=0.4, **PAPER, **SHORT)
    held = [holding(SIZES), replace(holding((30, 0, 11), seed=1))]
    for own, together in zip(held, run_stack(recipe, records(), held), strict=True):
        assert torch.allclose(run(recipe, held=own)[0].weights, together.weights, atol=1e-9)


def test_scaffolds_variate_is_the_gradient_however_far_a_client_goes(float64):
    def variates(**settings):
        recipe = plain_recipe("scaffold", "none", (10, 40, 20), rounds=1, learning_rate=1e-7, **settings)
        return named(run(recipe)[1], "control change")[0].payload.values

    gradients = variates(sample_rate=1.0, local_steps=1)
    assert torch.allclose(variates(batch_size=10, local_epochs=3), gradients, atol=1e-4)
    assert torch.allclose(variates(sample_rate=1.0, local_epochs=5, momentum=0.9), gradients, atol=1e-4)


def test_a_round_has_one_length():
    fedavg, fedl2g = find_method("fedavg"), find_method("fedl2g")
    both = {"local_epochs": 2, "local_steps": 4}
    with pytest.raises(InputError, match="keep one"):
        plain_recipe("fedavg", **both)
    with pytest.raises(InputError, match="keep one"):
        check_tables(both, {"fedavg": fedavg})
    check_tables(both, {"fedavg": fedavg, "fedl2g": fedl2g})
    assert settings_for(both, "fedavg", fedavg, "none") == {"local_steps": 4}
    assert settings_for(both, "fedl2g", fedl2g, "none") == both
    tables = {"local_epochs": 2, "record": {"local_steps": 4}}
    assert settings_for(tables, "fedavg", fedavg, "none") == {"local_epochs": 2}
    assert settings_for(tables, "fedavg", fedavg, "record") == {"local_steps": 4}
    assert layered(fedavg, {"local_steps": 4}, {"local_epochs": 2}) == {"local_epochs": 2}


def test_a_subclass_with_its_own_loop_is_refused_until_it_says_that_it_follows_them():
    class Own(FedAvg):
        def run(self, federation):
            return super().run(federation)

    class Declared(Own):
        follows_sgd = True

    with pytest.raises(InputError, match=r"might ignore momentum.*follows_sgd"):
        plain_recipe(Own, momentum=0.5)
    with pytest.raises(InputError, match=r"might ignore momentum.*follows_sgd"):
        check_tables({"momentum": 0.5}, {"Own": Own})
    assert plain_recipe(Declared, momentum=0.5).algorithm.sgd.momentum == 0.5


def test_a_subclass_keeps_a_setting_of_the_same_name_for_itself():
    class OwnSettings(FedAvgSettings):
        momentum: float = 0.9

    class Own(FedAvg):
        Settings = OwnSettings

    assert plain_recipe(Own, momentum=0.5).algorithm.sgd == plain_recipe(FedAvg).algorithm.sgd


def test_the_step_under_pooled_noise_has_the_decay_and_the_rounds_rate(monkeypatch, float64):
    def weights():
        settings = PAPER | {"local_epochs": 1, "sample_rate": 1.0, "averaged_share": 0.0, "participation": 1.0}
        return run(plain_recipe("fedprox", "record", SIZES, noise=0, rounds=3, learning_rate=0.1, **settings))[
            0
        ].weights

    separately = weights()
    monkeypatch.setitem(PRIVACY, "record", ServerRecordPrivacy())
    assert torch.allclose(weights(), separately, atol=1e-10)


def test_pooled_noise_refuses_an_epoch_of_several_steps_and_the_other_cells_go_on():
    study = privfed.Study(
        methods="fedavg",
        privacy="record",
        trust=["nobody", "server"],
        epsilons=3.0,
        repeats=1,
        settings={"local_epochs": 1},
    )
    nobody, server = plan_cells(study, load_dataset(study), references=False)
    assert nobody.unsupported is None
    assert "local_epochs makes several steps" in server.unsupported


@pytest.mark.parametrize("level", ["none", "record"])
def test_an_update_says_how_far_each_client_went_and_what_decay_did(level, float64):
    def update(**settings):
        recipe = plain_recipe("fedavg", level, SIZES, noise=0, rounds=1, learning_rate=1e-7, clip=1e4, **settings)
        return named(run(recipe, data=alike)[1], "update")[0].payload

    data = records()
    alike = replace(data, x=data.x[:1].expand_as(data.x), y=data.y[:1].expand_as(data.y))
    gradient = update(sample_rate=1.0, local_steps=1).delta / 1e-7
    sent = update(**PAPER, **({"batch_size": 10} if level == "none" else {"sample_rate": 1.0}))
    assert torch.allclose(sent.without_decay() / sent.path_length()[:, None], gradient, atol=1e-4)
    assert not torch.allclose(sent.descent() / sent.path_length()[:, None], gradient, atol=1e-4)
    assert [own is sent.delta for own in sent.sent] == [True]


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("method", "privacy", "trust"),
    [
        *(
            (method, level, None)
            for method in ("fedavg", "scaffold", "pooled", "crfed")
            for level in ("record", "client")
        ),
        ("fedavg", "record", "aggregation"),
        ("fedavg", "record", "server"),
        ("fedavg", "client", "nobody"),
        ("fedavg", "client", "aggregation"),
    ],
)
def test_the_audit_does_not_refute_them(method, privacy, trust, monkeypatch):
    monkeypatch.setattr(checks, "FULL", checks.Effort(method == "fedavg", canaries=5_000, canary_runs=2))
    is_pooled = privacy == "record" and trust is not None
    settings = PAPER | (
        {"local_epochs": 1, "sample_rate": 1.0} if is_pooled else {"batch_size": 100 if privacy == "record" else 10}
    )
    found = privfed.audit(
        method=method,
        privacy=privacy,
        trust=trust,
        epsilon=8,
        clients=4 if privacy == "record" else 30,
        partition="dirichlet",
        settings=settings | {"rounds": 3},
    )
    assert found.verdict == "not refuted"
    assert 0.1 < found.figure("longest_probe") <= 1.0001


@pytest.mark.sweep
def test_attacks_on_a_victim_are_as_strong_as_against_plain_steps():
    def scores(**settings):
        study = privfed.Study(
            methods="fedavg",
            privacy="none",
            repeats=1,
            references=False,
            attacks=["labels", "analytic", "batch", "multi-step"],
            attack_settings={name: {"steps": 100} for name in ("batch", "multi-step")},
            settings=SHORT | settings,
        )
        (cell,) = privfed.run(study, workers=1).cells
        return {attack.name: attack.label_accuracy or attack.psnr for attack in cell.attacks}

    plain = scores()
    assert plain["labels"] == 1
    assert plain["analytic"] > 40
    assert scores(**PAPER | {"weight_decay": 0.5}) == pytest.approx(plain)
