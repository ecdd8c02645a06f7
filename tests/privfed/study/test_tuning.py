from dataclasses import replace

import numpy as np
import pytest

import privfed
from accounting import Event, compose
from privfed import InputError, Study
from privfed.cli.summaries import print_study
from privfed.experiment.planning import load_dataset
from privfed.study import runner, tuning

RATES = {"learning_rate": [1e-6, "x1", 1e30]}


def study(**fields):
    usual = {"methods": "fedavg", "privacy": "none", "attacks": "none", "audit": False, "repeats": 1}
    return Study(**{**usual, "settings": {"rounds": 4}, "grid": RATES, **fields})


def test_the_best_candidate_is_used_in_every_repeat_and_the_page_says_what_that_costs(tmp_path, monkeypatch):
    tuned = study(privacy=["none", "record"], epsilons=3, repeats=2)
    results = privfed.run(tuned, tmp_path, workers=1)
    untuned = privfed.run(study(privacy=["none", "record"], epsilons=3, repeats=2, grid={}), workers=1)
    assert [cell.accuracy for cell in results.cells] == [cell.accuracy for cell in untuned.cells]
    assert {cell.tuning.chosen for cell in (*results.cells, *results.references)} == {1}
    assert results.cells[0].tuning.trials[2].reason == "training diverged"
    assert results.cells[0].tuning.epsilon is None
    assert "no ε here covers that" in (tmp_path / "report.html").read_text(encoding="utf-8")
    monkeypatch.setattr(tuning, "measure_utility", None)
    assert privfed.run(tuned, tmp_path, workers=1) == results


@pytest.mark.parametrize("level", [pytest.param("record", marks=pytest.mark.sweep), "client"])
def test_trials_have_their_own_noise_and_their_composed_epsilon_is_printed(tmp_path, monkeypatch, capsys, level):
    tried, measure = [], tuning.measure_utility
    monkeypatch.setattr(tuning, "measure_utility", lambda c, d, run: tried.append((c, run)) or measure(c, d, run=run))
    fields = {"privacy": level, "epsilons": 2, "model": "linear", "references": False, "settings": {}}
    results = privfed.run(study(**fields, grid={"rounds": [1, 2, 3]}), tmp_path, workers=1)
    assert len({cell.secrets(run).secret_key for cell, run in tried}) == 3
    parties = zip(*(cell.plans for cell, _ in tried), strict=True)
    stages = [[plan.stages[0] for plan in plans] for plans in parties]
    expected = max(compose(Event(s.sample_rate, s.noise_multiplier, s.samples) for s in own).rdp for own in stages)
    assert 2.2 < results.cells[0].tuning.epsilon == pytest.approx(expected)
    print_study(results, False)
    for shown in (" ".join(capsys.readouterr().err.split()), (tmp_path / "report.html").read_text(encoding="utf-8")):
        assert f"3 trials of fedavg compose to ε = {np.ceil(expected * 1000) / 1000:.3f} for one {level}" in shown
        assert "leaves out their validation scores" in shown


def test_no_test_row_and_no_trained_row_is_scored(monkeypatch):
    dataset, seen = load_dataset(study()), []
    x = dataset.x.copy()
    x[dataset.splits.test] = 0
    before = privfed.run(study(), workers=1).cells[0]
    measure = tuning.measure_utility
    monkeypatch.setattr(tuning, "measure_utility", lambda c, d, run: seen.append(d.splits) or measure(c, d, run=run))
    monkeypatch.setattr(runner, "load_dataset", lambda _: replace(dataset, x=x))
    after = privfed.run(study(), workers=1).cells[0]
    assert (after.tuning, after.accuracy < 0.2) == (before.tuning, True)
    assert np.array_equal(np.sort([*seen[0].private, *seen[0].test]), dataset.splits.private)


def test_every_method_gets_the_same_budget_and_an_ablation_keeps_its_methods_choice():
    grid = {"learning_rate": ["x0.5", "x2"], "fedl2g": {"form": ["feature", "logit"], "server_rate": ["x1", "x2"]}}
    results = privfed.run(study(methods=["fedavg", "fedl2g"], grid=grid), workers=1)
    assert [len(cell.tuning.trials) for cell in results.cells] == [2, 2]
    (control,) = (cell for cell in results.references if cell.control)
    assert control.settings == {**results.cells[1].settings, "server_rate": 0}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grid": {"learning_rat": [1]}}, r"key in \[grid\].*Did you mean 'learning_rate'"),
        ({"grid": {"learning_rate": 0.1}}, "must be a list"),
        ({"grid": {"learning_rate": [0.1, -1]}}, "learning_rate: should be greater than 0"),
        ({"grid": {"batch_size": ["x1", "x2"]}}, "has no multiple"),
        ({"grid": {"fedavg": RATES}, "methods": ["fedavg", "fedprox"]}, "fedprox has 1 candidate"),
        ({"tuning_budget": 4}, "at least 4"),
        ({"grid": {}, "tuning_budget": 4}, r"need a \[grid\]"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_written(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        privfed.run(study(**fields), tmp_path / "out")
    assert not (tmp_path / "out").exists()
