import numpy as np
import pandas as pd
import pytest
from scipy import special

import privfed
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility

ROWS = 20_000


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(5)
    x = generator.standard_normal((ROWS, 8))
    signal = x @ np.linspace(-0.8, 0.8, 8)
    ward = generator.choice(["large", "reversed", "tiny"], ROWS, p=[0.9, 0.0999, 0.0001])
    frame = pd.DataFrame(x).add_prefix("x").assign(ward=ward)
    is_ill = generator.random(ROWS) < special.expit(np.where(ward == "reversed", -signal, signal) - 4.4)
    return frame, np.where(is_ill, "ill", "well"), 500 + 40 * (signal + generator.standard_normal(ROWS))


def utilities(frame, **fields):
    study = privfed.Study(data=frame, label_column="y", repeats=1, epsilons=3, **{"methods": "fedavg", **fields})
    dataset = load_dataset(study)
    cells = plan_cells(study, dataset, references=False)
    return [cell.unsupported or measure_utility(cell, dataset) for cell in cells]


def test_a_rare_outcome_is_calibrated_and_a_group_that_pays_shows(table):
    frame, ill, _ = table
    assert 0.025 < (ill == "ill").mean() < 0.035
    (found,) = utilities(frame.assign(y=ill), privacy="record", group_columns="ward", columns={"ward": "ignore"})
    assert found.scores["calibration_error"][0] < 0.02
    assert found.scores["auroc"][0] > 0.7
    assert found.scores["auprc"][0] < 0.5  # that of the rare class, which sorts first
    large, reversed_ = found.groups
    assert (large.name, reversed_.name) == ("large", "reversed")
    assert large.score - 2 * large.score_error > 0.7 > 0.5 > reversed_.score + 2 * reversed_.score_error
    assert found.client_scores == [found.scores["auroc"]] * 5


def test_a_private_regression_is_near_least_squares_and_methods_that_need_classes_say_so(table):
    frame, _, cost = table
    x = np.c_[frame.filter(like="x"), np.ones(ROWS)]
    error = np.linalg.lstsq(x, cost)[1][0] / ROWS
    fields = {"task": "regression", "privacy": ["record", "client"], "methods": ["fedavg", "desa"]}
    by_record, refused, by_client, _ = utilities(frame.assign(y=cost), **fields)
    for found in (by_record, by_client):
        assert found.scores["r2"][0] == pytest.approx(1 - error / cost.var(), abs=0.05)
        assert found.scores["rmse"][0] == pytest.approx(error**0.5, rel=0.08)
    assert refused == "desa needs classes, so it does not run on a regression."


def test_each_client_is_scored_on_its_own_test_rows(table):
    frame, ill, _ = table
    kept = frame.assign(y=ill)[frame.ward != "tiny"]
    together, alone = utilities(kept, client_column="ward", methods=["fedavg", "local"], privacy="none")
    assert together.client_scores[1][0] < 0.5 < alone.client_scores[1][0]


@pytest.mark.parametrize(
    ("fields", "message"), [({"metric": "auc"}, "auroc"), ({"metric": "rmse"}, "for classification")]
)
def test_a_metric_that_the_task_lacks_is_refused(fields, message):
    with pytest.raises(privfed.InputError, match=message):
        privfed.run(privfed.Study(**fields))


def test_tuning_follows_the_headline_metric_even_where_less_is_better(table):
    frame, _, cost = table
    fields = {"task": "regression", "metric": "rmse", "privacy": "none", "attacks": "none", "references": False}
    grid = {"rounds": [3], "learning_rate": [1e-4, 0.05, 1e-3]}
    study = privfed.Study(
        data=frame.assign(y=cost)[:600], label_column="y", methods="fedavg", repeats=1, grid=grid, **fields
    )
    results = privfed.run(study, workers=1)
    (cell,) = results.cells
    assert (cell.tuning.measure, cell.settings["learning_rate"], results.references) == ("rmse", 0.05, [])
    assert cell.metrics["rmse"] < results.data.baseline["rmse"]
    assert (cell.accuracy, set(cell.standard_errors), results.data.target) == (None, {"rmse", "r2"}, "y")


def test_folds_add_up_to_about_the_standard_error_and_need_enough_persons(table):
    frame, _, _ = table
    fields = {"privacy": "none", "settings": {"rounds": 2}, "metric": "auroc"}
    (found,), (few,) = (utilities(frame.assign(y=frame.x0 > frame.x1**3 * frame.x2)[:n], **fields) for n in (3000, 300))
    assert np.linalg.norm([*found.folds.errors, found.folds.least_error]) == pytest.approx(
        found.scores["auroc"][1], rel=0.4
    )
    assert few.folds is None
