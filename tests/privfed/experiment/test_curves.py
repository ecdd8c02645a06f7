from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import privfed
from accounting import Tape
from privfed.engine.simulation import run_stack
from privfed.experiment import curves, glances
from privfed.experiment.cells import PlannedCell
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility
from privfed.methods import Models
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.registry import METHODS
from privfed.tasks import Classification
from tests.privfed import federations
from tests.privfed.stand_in import standing_in

EVERY_ROUND = curves.Work(batches=1e6, rows=1e6)
BRIEF = {"rounds": 4, "local_steps": 2}


@pytest.fixture
def rich(monkeypatch):
    monkeypatch.setattr(curves, "_SHARE", EVERY_ROUND)


def planned(settings=BRIEF, **fields):
    study = privfed.Study(**{"methods": "fedavg", "privacy": "none", "repeats": 1, **fields}, settings=settings)
    dataset = load_dataset(study)
    return plan_cells(study, dataset, references=False)[0], dataset


def measured(settings=BRIEF, **fields):
    return measure_utility(*planned(settings, **fields), by_round=True)


def with_method(monkeypatch, kind):
    monkeypatch.setattr(PlannedCell, "algorithm", lambda cell: kind(cell.facts, cell.given, cell.variant))


def test_a_point_is_what_a_run_of_that_length_gives(rich):
    curve = measured().curve
    shorter = measured({**BRIEF, "rounds": 2})
    assert [point.round for point in curve] == [1, 2, 3, 4]
    assert (curve[1].score, curve[1].bytes_sent) == (shorter.accuracy, shorter.bytes_sent)
    assert (shorter.curve[-1].score, shorter.curve[-1].bytes_sent) == (shorter.accuracy, shorter.bytes_sent)
    assert curve[0].score < curve[-1].score
    assert curve[0].training_loss > curve[-1].training_loss > 0


def test_a_study_can_name_the_rounds_that_are_scored():
    fields = {"methods": "fedavg", "privacy": "none", "repeats": 1, "attacks": "none", "references": False}
    study = privfed.Study(**fields, score_every=2, settings={"rounds": 7, "local_steps": 1})
    (cell,) = privfed.run(study, workers=1).cells
    assert [(point.round, point.test_rows) for point in cell.curve] == [(2, 359), (4, 359), (6, 359), (7, 359)]


def test_personal_models_are_scored_on_their_own_mix_too(rich):
    fields = {"methods": "local", "partition": "classes"}
    point, shorter = measured(**fields).curve[1], measured({**BRIEF, "rounds": 2}, **fields)
    assert point.score == pytest.approx(shorter.accuracy, abs=1e-9)
    assert point.own_accuracy == pytest.approx(shorter.client_accuracy.mean(), abs=0.03)
    assert point.own_accuracy > point.score + 0.3
    assert shorter.curve[-1].own_accuracy == shorter.client_accuracy.mean()


@pytest.mark.sweep
def test_a_sample_of_rows_comes_near_the_whole_and_keeps_to_the_budget(monkeypatch):
    settings, spent, at = {"rounds": 16, "local_steps": 4, "learning_rate": 0.05}, [], curves.Glance.at
    with monkeypatch.context() as patch:
        patch.setattr(curves, "_SHARE", EVERY_ROUND)
        whole = {point.round: point.score for point in measured(settings).curve}
    monkeypatch.setattr(curves.Glance, "at", lambda own, *models: spent.append(own.cost) or at(own, *models))
    cell, dataset = planned(settings)
    *points, last = measure_utility(cell, dataset, by_round=True).curve
    assert 2 < len(points) < 8
    assert points[0].test_rows < last.test_rows
    assert [point.score for point in points] == pytest.approx([whole[point.round] for point in points], abs=0.06)
    assert sum(cost.batches for cost in spent) <= 0.1 * 16 * 4


def test_watching_changes_no_weight_message_or_tape():
    def run(watcher):
        recipe = federations.recipe(level="record")
        tapes, seen = tuple(Tape() for _ in recipe.plans), []
        heard = [(federations.Observer("server"), seen.append)]
        (outcome,) = run_stack(recipe, federations.records(), [federations.holding(tapes=tapes)], heard, None, watcher)
        return outcome, seen, tapes

    milestones = []
    (one, sent, tapes), (other, again, others) = run(None), run(lambda own: milestones.append((own, own.models())))
    assert [own.rounds for own, _ in milestones] == [1, 2, 3]
    assert torch.equal(one.weights, other.weights)
    assert torch.equal(milestones[-1][1].weights, one.weights)
    assert all(torch.equal(a.payload.values, b.payload.values) for a, b in zip(sent, again, strict=True))
    assert [repr(vars(tape)) for tape in tapes] == [repr(vars(tape)) for tape in others]


@pytest.mark.sweep
def test_scoring_leaves_the_stream_of_a_model_that_always_draws(rich, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import torch\n"
        "class Noisy(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        torch.rand(1)\n"
        "        return super().forward(torch.nn.functional.dropout(x.flatten(1), 0.5, self.training))\n"
        "def make():\n"
        "    return Noisy(64, 10)\n"
    )
    cell, dataset = planned({"rounds": 3, "local_steps": 1}, model=f"{tmp_path}/noisy.py:make", clients=2)
    watched = measure_utility(cell, dataset, by_round=True)
    assert len(watched.curve) == 3
    assert watched.scores == measure_utility(cell, dataset).scores


class Untracked(FedAvg):
    def run(self, federation):
        federation.track = lambda current: None
        return super().run(federation)


class EndsPersonal(Untracked):
    def run(self, federation):
        return Models(federation.per_client(super().run(federation).weights).values, personal=True)


class Broken(FedAvg):
    def run(self, federation):
        track = federation.track
        federation.track = lambda current: track(lambda: 1 / 0)
        return super().run(federation)


def test_a_method_that_tracks_nothing_gets_the_curve_of_what_it_broadcasts(rich, monkeypatch):
    tracked = measured()
    with_method(monkeypatch, Untracked)
    inferred = measured()
    assert inferred.curve == tracked.curve
    assert (tracked.curve_note, "weights that its server sent" in inferred.curve_note) == (None, True)


@pytest.mark.parametrize(("kind", "reason"), [(EndsPersonal, "does not call"), (Broken, "ZeroDivisionError")])
@pytest.mark.sweep
def test_a_curve_that_cannot_be_had_keeps_its_last_point_and_says_why(kind, reason, rich, monkeypatch):
    accuracy = measured().accuracy
    with_method(monkeypatch, kind)
    found = measured()
    assert [(point.round, point.score) for point in found.curve] == [(4, pytest.approx(accuracy))]
    assert reason in found.curve_note


def test_nothing_is_tracked_unless_a_curve_is_asked_for(monkeypatch):
    monkeypatch.setattr(curves.Tracker, "__call__", lambda *_: pytest.fail("a trial of settings was scored by round"))
    assert measure_utility(*planned()).curve == []


@pytest.mark.parametrize("metric", ["rmse", "auroc", "brier"])
def test_a_curve_is_of_the_headline_metric(metric, rich):
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(generator.standard_normal((500, 3))).add_prefix("x")
    y = 40 * (frame.x0 + generator.standard_normal(500))
    fields = {"task": "regression", "data": frame.assign(y=y)} if metric == "rmse" else {"data": frame.assign(y=y > 0)}
    fields |= {"label_column": "y", "metric": metric, "model": "linear"}
    settings = {**BRIEF, "learning_rate": 0.1}
    shorter = measured({**settings, "rounds": 2}, **fields).scores[metric][0]
    assert measured(settings, **fields).curve[1].score == pytest.approx(shorter, rel=1e-5)


def test_the_quick_auroc_is_the_tasks():
    generator = np.random.default_rng(0)
    y = generator.integers(3, size=200)
    logits = (generator.standard_normal((20, 4)) * 3)[generator.integers(20, size=200)]  # with ties, and a class unseen
    assert glances._mean_auroc(logits, y) == pytest.approx(Classification(4).estimate("auroc", logits, y).value)


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["fedavg", "local"])
def test_a_curve_on_a_device_is_that_on_the_cpu(method, rich):
    cell, dataset = planned(methods=method)
    expected = [point.score for point in measure_utility(cell, dataset, by_round=True).curve]
    with standing_in():
        found = measure_utility(cell, dataset, by_round=True)
    assert found.curve_note is None
    assert [point.score for point in found.curve] == pytest.approx(expected, abs=0.01)


def test_the_loss_of_a_few_persons_is_withheld(rich):
    cell, dataset = planned()
    persons = np.arange(len(dataset.y))
    persons[dataset.splits.private] = -np.arange(len(dataset.splits.private)) % 4
    curve = measure_utility(cell, replace(dataset, persons=persons), by_round=True).curve
    assert [point.training_loss for point in curve] == [None] * 4


@pytest.mark.sweep
@pytest.mark.parametrize("privacy", ["none", "record", "client"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_tracks_and_tracking_changes_no_result(method, privacy, rich):
    settings = {} if method in ("feddistr", "public") else {"rounds": 3}
    cell, dataset = planned(settings, methods=method, privacy=privacy, epsilons=8, clients=4, private_rows=200)
    if cell.unsupported:
        pytest.skip(cell.unsupported)
    watched, plain = measure_utility(cell, dataset, by_round=True), measure_utility(cell, dataset)
    assert (watched.scores, watched.bytes_sent, watched.curve_note) == (plain.scores, plain.bytes_sent, None)
    assert (watched.curve[-1].score, watched.curve[-1].bytes_sent) == (plain.accuracy, plain.bytes_sent)
    assert len(watched.curve) == max(1, watched.curve[-1].round)
