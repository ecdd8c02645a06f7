import numpy as np
import pytest

from reports.estimates import Comparison, Estimate
from reports.metrics import METRICS
from reports.results import Folds
from reports.summary import sections
from tests.reports.studies import cell, study

R2 = METRICS["r2"]


def test_without_sampling_error_an_interval_is_students():
    assert Estimate.over_repeats([(0.5, 0), (0.6, 0), (0.7, 0)], R2).interval == pytest.approx(
        (0.3516, 0.8484), abs=1e-4
    )


@pytest.mark.parametrize("repeats", [1, 2, 100])
def test_repeats_do_not_shrink_the_test_sets_error(repeats):
    assert Estimate.over_repeats([(0.8, 0.02)] * repeats, R2).margin == pytest.approx(1.96 * 0.02, rel=1e-3)


def test_an_unknown_sampling_error_gives_no_interval_and_no_comparison():
    estimate = Estimate.over_repeats([(0.5, None), (0.51, None)], R2)
    assert (estimate.mean, estimate.interval) == (0.505, None)
    assert Comparison.of(estimate, Estimate(0.9, (0.9, 0.9)), METRICS["auroc"]).outcome == "not computed"


@pytest.mark.parametrize("spread", [0.003, 0.02, 0.05])
def test_intervals_cover_the_truth(spread):
    rng = np.random.default_rng(0)
    studies = rng.normal(0, 0.02, (1000, 1)) + rng.normal(0, spread, (1000, 3))
    estimates = [Estimate.over_repeats([(value, 0.02) for value in values], R2) for values in studies.tolist()]
    assert 0.935 <= np.mean([abs(own.mean) <= own.margin for own in estimates]) <= 0.99


@pytest.mark.parametrize(
    ("mean", "metric", "outcome"),
    [(0.54, "auroc", "can't tell"), (0.56, "auroc", "better"), (0.44, "auroc", "worse"), (0.56, "rmse", "worse")],
)
def test_only_a_difference_outside_its_interval_has_a_sign(mean, metric, outcome):
    own, other = Estimate(mean, (mean - 0.03, mean + 0.03)), Estimate(0.5, (0.46, 0.54))
    assert Comparison.of(own, other, METRICS[metric]).outcome == outcome


@pytest.mark.parametrize(
    ("metric", "score", "narrow", "wide"),
    [("auroc", 0.8, 0.01, 0.03), ("rmse", 900, 10, 30), ("brier", 0.03, 5e-4, 2e-3)],
)
def test_no_difference_needs_an_interval_that_rules_out_one_that_matters(metric, score, narrow, wide):
    for error, outcome in ((narrow, "no difference"), (wide, "can't tell")):
        estimate = Estimate.over_repeats([(score, error)], METRICS[metric])
        assert Comparison.of(estimate, estimate, METRICS[metric]).outcome == outcome


def test_an_interval_keeps_to_the_metrics_range_and_is_no_more_certain_for_it():
    auroc = METRICS["auroc"]
    wild, plain = Estimate.over_repeats([(0.95, 0.01), (0.7, 0.01)], auroc), Estimate.over_repeats([(0.9, 0.01)], auroc)
    assert wild.interval == (0, 1)
    assert wild.margin > 1
    assert Comparison.of(wild, plain, auroc).most_loss == pytest.approx(0.9 + 1.96 * 0.01)
    assert Estimate.over_repeats([(0.1, 0.2)], R2).interval[0] < 0


def paired_runs(rng, gain, seeds=3):
    """Two methods, on which seeds and test rows act mostly alike."""
    rows, luck = rng.normal(0, 0.02 / 20**0.5, 20), rng.normal(0, 0.02, seeds)
    sides = []
    for shift in (gain, 0):
        parts = rows + rng.normal(0, 0.004 / 20**0.5, 20)
        scores = 0.7 + shift + parts.sum() + luck + rng.normal(0, 0.003, seeds)
        sides.append([(score, Folds(errors=(parts - parts.mean()).tolist())) for score in scores.tolist()])
    return sides


def test_paired_intervals_cover_the_truth_and_find_what_unpaired_ones_miss():
    rng = np.random.default_rng(0)
    studies = [paired_runs(rng, 0.03) for _ in range(400)]
    paired = [Comparison.paired(*sides, R2) for sides in studies]
    assert 0.935 <= np.mean([abs(own.gain - 0.03) <= own.margin for own in paired]) <= 0.995
    assert np.mean([own.outcome == "better" for own in paired]) > 0.95
    apart = ([Estimate.over_repeats([(score, 0.02) for score, _ in side], R2) for side in sides] for sides in studies)
    assert not any(Comparison.of(*sides, R2).outcome == "better" for sides in apart)


@pytest.mark.parametrize(
    ("seeds", "theirs", "has_folds", "outcome"),
    [
        ((0, 1, 2), (2, 1, 0), True, "better"),
        ((0, 1, 2), (3, 4, 5), True, "can't tell"),
        ((0, 1, 2), (0, 1, 2), False, "can't tell"),
        ((0,), (0,), True, "can't tell"),
    ],
)
def test_methods_are_paired_only_over_the_same_two_or_more_seeds(seeds, theirs, has_folds, outcome):
    folds = Folds(errors=[0.002, -0.002] * 10, least_error=0.001) if has_folds else None
    sides = (("one", 0.725, seeds), ("other", 0.7, theirs))
    cells = [cell(name, seed=s, score=at + s % 3 / 20, folds=folds) for name, at, own in sides for s in own]
    one, other = (series.focus for series in sections(study(cells, []))[0].series)
    found = one.against_rival(other)
    assert (found.outcome, found.is_paired) == (outcome, outcome == "better")
