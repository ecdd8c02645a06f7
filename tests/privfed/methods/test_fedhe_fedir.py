from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import privfed
from accounting.streams import Streams
from privfed.auditing.replay import checks
from privfed.engine.holdings import Holding
from privfed.engine.simulation import run_stack
from privfed.methods import FedAvg, Importance
from privfed.methods.baselines.fedir import importance_ratios
from tests.privfed.federations import holding, named, one_class_each, plain_recipe, records, run, taped

PLANTED = Path(__file__).with_name("planted_fedhe_fedir.py")
METHODS = pytest.mark.parametrize("method", ["fedhe", "fedir"])
ONE_STEP = {"rounds": 1, "learning_rate": 0.1, "sample_rate": 1.0}


def skewed():
    """Three clients of 30 records, each mostly of one class."""
    held = one_class_each(30)
    return replace(held, owners=np.roll(held.owners, 5))


def gradient_of(recipe, rows, loss):
    data, weights = records(), recipe.network.initial_weights[None]
    return recipe.network.gradient_of(weights, data.x[rows][None], lambda out: loss(out.logits[0], data.y[rows]))[0]


@pytest.mark.parametrize("length", [{"local_steps": 1}, {"local_epochs": 1}, {"local_steps": 1, "momentum": 0.5}])
@pytest.mark.parametrize("target", ["public", "uniform"])
def test_fedir_steps_along_pytorchs_weighted_cross_entropy(target, length, float64):
    data, held = records(), skewed()
    recipe = plain_recipe("fedir", sizes=(30,) * 3, target=target, **ONE_STEP, **length)
    sent = named(run(recipe, held=held)[1], "update")[0].payload.values
    mix = 1 + torch.bincount(data.y[data.public]).double() * (target == "public")
    for client in range(3):
        rows = held.rows[held.owners == client]
        ratios = mix / torch.bincount(data.y[rows], minlength=3)
        gradient = gradient_of(recipe, rows, lambda logits, y, w=ratios: functional.cross_entropy(logits, y, w))
        torch.testing.assert_close(sent[client], -0.1 * gradient)


def test_importance_is_normalised_by_the_batch_that_was_drawn(float64):
    class Tripled(FedAvg):
        def importance(self, federation):
            return lambda cohort: Importance(lambda batch: torch.full(batch.y.shape, 3.0))

    for length in ({"local_steps": 3}, {"local_epochs": 1}):
        found = [plain_recipe(method, rounds=2, sample_rate=0.3, **length) for method in (FedAvg, Tripled)]
        torch.testing.assert_close(*(run(recipe)[0].weights for recipe in found))


def test_at_record_level_importance_is_capped_and_applies_after_clipping(float64):
    class Weighted(FedAvg):
        def importance(self, federation):
            return lambda cohort: Importance.by_class(torch.tensor([0.5, 1, 9]).expand(len(cohort), 3), cap=4)

    def update(method):
        recipe = plain_recipe(method, "record", noise=1e-12, clip=0.01, local_steps=1, **ONE_STEP)
        return named(run(recipe, held=one_class_each())[1], "update")[0].payload.values

    torch.testing.assert_close(update(Weighted), update(FedAvg) * torch.tensor([[0.5], [1], [4]]))
    with pytest.raises(ValueError, match="positive, finite"):
        Importance(torch.ones_like, cap=float("inf"))


def test_a_class_that_is_only_noise_takes_no_weight_from_those_that_are_held():
    ratios = importance_ratios(torch.full((1, 4), 0.25), torch.tensor([[600.0, 400, 1, 1]]), cap=2)
    assert ratios[0].tolist() == pytest.approx([1 / 1.2, 1 / 0.8, 2, 2], abs=0.005)


def test_fedir_sends_only_updates_and_pays_for_one_histogram():
    tapes, outcome, seen = taped(plain_recipe("fedir", "record", rounds=2, local_steps=2))
    assert {message.name for message in seen if message.senders[0] >= 0} == {"update"}
    assert outcome.ledgers[0].releases == {"label histogram": 1, "gradient": 4}
    assert tapes[0].entries[0].name == "label histogram"


def test_fedhes_server_keeps_a_running_mean_that_a_reset_makes_one_upload(float64):
    recipe = plain_recipe("fedhe", sizes=(30,) * 3, rounds=5, participation=0.7, reset_every=3, warmup_rounds=2)
    _, seen = run(recipe, held=skewed())
    uploads, tables = [[], [], []], [message.payload.values[0] for message in named(seen, "class vectors")]
    for done in range(1, 5):
        for sent in (message.payload for message in named(seen, "class means") if message.round == done - 1):
            for label, vector in zip(sent.labels.flatten(), sent.vectors.flatten(0, 1), strict=True):
                uploads[label].append(vector)
        means = [torch.stack(own).mean(0) for own in uploads]
        torch.testing.assert_close(tables[done], functional.pad(torch.stack(means), (0, 1), value=1) * (done >= 2))
        uploads = [[mean] for mean in means] if done == 3 else uploads


def test_fedhes_loss_adds_the_squared_distance_from_the_servers_logits(float64):
    held, settings = holding((40,) * 3), {"learning_rate": 0.1, "batch_size": 40, "pull_weight": 0.7}
    recipe = plain_recipe("fedhe", rounds=2, **settings)
    before, (after, seen) = run(plain_recipe("fedhe", rounds=1, **settings))[0].weights[:1], run(recipe)
    table, data, rows = named(seen, "class vectors")[1].payload.values[0, :, :-1], records(), held.rows[:40]

    def loss(outputs):
        logits, y = outputs.logits[0], data.y[rows]
        return functional.cross_entropy(logits, y) + 0.7 * functional.mse_loss(logits, table[y])

    expected = before - 0.1 * recipe.network.gradient_of(before, data.x[rows][None], loss)
    torch.testing.assert_close(after.weights[:1], expected)


def test_fedhe_sends_only_the_classes_that_its_steps_met():
    _, seen = run(plain_recipe("fedhe", rounds=1, local_steps=1, batch_size=1))
    assert [message.payload.labels.shape for message in named(seen, "class means")] == [(3, 1)]


@METHODS
@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_a_federation_with_an_empty_client_runs_the_same_alone_and_in_a_stack(method, level, float64):
    recipe = plain_recipe(method, level, rounds=3, participation=0.7)
    holdings = [holding((40,) * 3), Holding(np.arange(100, 162), np.repeat([0, 1], [2, 60]), Streams.from_seed(5))]
    for held, stacked in zip(holdings, run_stack(recipe, records(), holdings), strict=True):
        torch.testing.assert_close(run(recipe, held=held)[0].weights, stacked.weights)


@pytest.mark.sweep
@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_fedhes_paper_preset_runs_when_scaled_down(level):
    fewer = {"architectures": ["alexnet", "mlp"], "rounds": 4, "warmup_rounds": 1}
    assert run(plain_recipe("fedhe", level, preset="paper", **fewer))[0].weights.isfinite().all()


@pytest.mark.sweep
@METHODS
@pytest.mark.parametrize("privacy", ["record", "client"])
def test_no_form_is_refuted(method, privacy):
    assert privfed.audit(method=method, privacy=privacy, epsilon=3).verdict == "not refuted"


@pytest.mark.sweep
@pytest.mark.parametrize(("method", "least"), [("fedir", 0.85), ("fedhe", 0.6)])
def test_they_learn_digits_at_record_level(method, least):
    fields = {"privacy": "record", "epsilons": 8, "attacks": "none", "audit": False, "references": False}
    cells = privfed.run(privfed.Study(methods=method, **fields), workers=1).cells
    assert np.mean([cell.accuracy for cell in cells if cell.privacy == "record"]) >= least


@pytest.mark.sweep
def test_an_attack_reads_every_message():
    fields = {"private_rows": 400, "clients": 4, "epsilons": 8, "repeats": 1, "shadows": 4, "audit": False}
    study = privfed.Study(methods=["fedhe", "fedir"], settings={"rounds": 3}, references=False, **fields)
    cells = privfed.run(study, workers=1).cells
    assert [(bool(cell.attacks), cell.unread_messages) for cell in cells] == [(True, [])] * 6


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("planted", "privacy", "check", "subject"),
    [
        ("FedHeSendsExactCounts", "record", "flow", "class means"),
        ("FedHeCountsUploads", "client", "flow", "class vectors"),
        ("FedIrUsesExactShares", "record", "sensitivity", "gradient"),
        ("FedIrNormalisesItsBatch", "record", "sensitivity", "gradient"),
        ("FedIrTargetsTheClientsMix", "client", "flow", "target mix"),
    ],
)
def test_the_audit_finds_a_fault_in_each_release(planted, privacy, check, subject, monkeypatch):
    monkeypatch.setattr(checks, "FULL", checks.Effort(True, canaries=5_000, canary_runs=2))
    small = {"model": "linear", "settings": {"rounds": 3}, "clients": 3 if privacy == "record" else 30}
    found = privfed.audit(method=f"{PLANTED}:{planted}", privacy=privacy, epsilon=3, isolate=False, **small)
    assert found.verdict == "refuted"
    assert subject in [finding.subject for own in found.checks if own.name == check for finding in own.findings]
