import numpy as np
import pytest
from scipy import special
from sklearn import metrics

from privfed.tasks import Classification, Estimate, Regression
from privfed.tasks.recalibration import Recalibration


def drawn(generator, rows, classes=2, shift=-2.0):
    """Calibrated logits, and labels from them."""
    logits = 1.5 * generator.standard_normal((rows, classes)) + np.r_[np.zeros(classes - 1), shift]
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(1)


def test_binary_metrics_are_scikit_learns():
    logits, y = drawn(np.random.default_rng(0), 500)
    chances, chosen = special.softmax(logits, axis=1)[:, 1], logits.argmax(1)
    expected = {
        "accuracy": metrics.accuracy_score(y, chosen),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, chosen),
        "auroc": metrics.roc_auc_score(y, chances),
        "auprc": metrics.average_precision_score(y, chances),
        "recall": metrics.recall_score(y, chosen),
        "brier": metrics.brier_score_loss(y, chances),
    }
    for task, own, labels in ((Classification(2), logits, y), (Classification(2, positive=0), logits[:, ::-1], 1 - y)):
        assert {name: task.estimate(name, own, labels).value for name in expected} == pytest.approx(expected)


def test_metrics_of_several_classes_are_means_over_those_present():
    logits, y = drawn(np.random.default_rng(0), 500, classes=4)
    chances, task = special.softmax(logits, axis=1), Classification(4)
    assert task.estimate("auroc", logits, y).value == pytest.approx(
        metrics.roc_auc_score(y, chances, multi_class="ovr")
    )
    assert task.estimate("recall", logits, y).value == pytest.approx(
        metrics.recall_score(y, logits.argmax(1), average="macro")
    )
    assert task.estimate("auroc", logits[y < 2], y[y < 2]).value > 0.7
    assert task.estimate("auroc", logits[y == 0], y[y == 0]) is None


def test_regression_metrics_are_scikit_learns_in_the_users_units():
    y, outputs = np.arange(9.0), np.arange(9.0)[:, None] ** 0.9
    assert Regression(50).estimate("rmse", outputs, y).value == pytest.approx(
        metrics.root_mean_squared_error(50 * y, 50 * outputs)
    )
    assert Regression(50).estimate("r2", outputs, y).value == pytest.approx(metrics.r2_score(y, outputs))
    assert Regression().estimate("r2", outputs, np.ones(9)) is None


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auroc", "auprc", "recall", "brier", "rmse", "r2"])
def test_a_standard_error_is_the_spread_over_test_sets(metric):
    generator, estimates = np.random.default_rng(1), []
    for _ in range(120):
        logits, y = drawn(generator, 400)
        if metric in Regression.metrics:
            estimates.append(Regression().estimate(metric, logits[:, :1], logits[:, 0] + logits[:, 1] / 2))
        else:
            estimates.append(Classification(2).estimate(metric, logits, y))
    spread = np.std([estimate.value for estimate in estimates])
    assert np.mean([estimate.standard_error() for estimate in estimates]) == pytest.approx(spread, rel=0.2)


def test_a_persons_rows_count_once_and_a_perfect_score_keeps_an_error():
    values = np.random.default_rng(0).random(50)
    repeated = Estimate.mean(np.repeat(values, 4)).standard_error(np.repeat(np.arange(50), 4))
    assert repeated == pytest.approx(Estimate.mean(values).standard_error())
    assert Classification(2).estimate("accuracy", np.eye(2)[[0, 1, 1]], np.array([0, 1, 1])).standard_error() > 0.15


@pytest.mark.parametrize("stretch", [0.2, 1, 300])
def test_recalibration_undoes_a_stretch_and_a_shift(stretch):
    generator, task = np.random.default_rng(2), Classification(2)
    (public, labels), (logits, y) = drawn(generator, 2000), drawn(generator, 5000)
    distort = Recalibration(stretch, (2.0 * stretch, 0.0))
    mended = task.recalibration(distort(public), labels)(distort(logits))
    assert task.estimate("calibration_error", distort(logits), y).value > 0.1
    assert task.estimate("calibration_error", mended, y).value < 0.02
    assert task.estimate("auroc", mended, y).value == pytest.approx(task.estimate("auroc", logits, y).value)


@pytest.mark.parametrize(
    ("counts", "metric", "positive"),
    [((95, 5), "auroc", 1), ((5, 95), "auroc", 0), ((45, 55), "accuracy", 1), ((60, 30, 10), "balanced_accuracy", 1)],
)
def test_the_headline_and_the_positive_class_follow_the_labels(counts, metric, positive):
    y = np.repeat(np.arange(len(counts)), counts)
    task = Classification.of(len(counts), y)
    assert (task.headline(y)[0], task.positive) == (metric, positive)
