import csv
import math

import pytest

from reports import convergence, page, spreadsheets
from reports.results import CurvePoint
from reports.summary import sections
from tests.reports.studies import cell, study


def run(method, scores, bytes_a_round=1000, **fields):
    curve = [CurvePoint(round=at, bytes_sent=at * bytes_a_round, score=score) for at, score in scores.items()]
    return cell(method, score=curve[-1].score, curve=curve, **fields)


RUNS = [
    run("fedavg", {1: 0.5, 4: 0.8, 9: 0.87, 20: 0.9}),
    run("quick", {1: 0.7, 2: 0.861, 20: 0.88}, bytes_a_round=10),
    run("slow", {5: 0.6, 30: 0.85}),
    run("pooled", {1: 0.99, 20: 0.99}),
]


def test_the_level_is_nine_tenths_of_the_way_to_the_best_method_that_is_no_reference():
    (section,) = sections(study(RUNS, []))
    assert convergence.common_level(section, 3) == pytest.approx(0.86)
    found = {series.name: convergence.arrival(section, series.focus, 0.86) for series in section.series}
    assert {name: own and (own.rounds, own.bytes) for name, own in found.items()} == {
        "fedavg": ("5–9 rounds", "≤9 kB"),
        "quick": ("2 rounds", "20 B"),
        "slow": None,
        "pooled": ("1 round", "1 kB"),
    }


def test_a_level_is_reached_from_above_where_less_is_better():
    results = study([run("fedavg", {1: 9.0, 2: 2.9, 3: 2.0}, metrics={"rmse": 2.0}, standard_errors={"rmse": 0.1})], [])
    results.data.metric, results.data.baseline = "rmse", {"rmse": 12.0}
    (section,) = sections(results)
    assert convergence.common_level(section, 3) == pytest.approx(3)
    assert convergence.arrival(section, section.lead.focus, 3).round == 2


def test_models_that_may_be_guessing_set_no_level():
    (section,) = sections(study([run("fedavg", {1: 0.5, 2: 0.51})], []))
    assert convergence.common_level(section, 3) is None


def test_repeats_are_averaged_at_the_rounds_that_all_scored():
    repeats = [run("fedavg", {1: 0.5, 2: 0.6, 4: None, 9: 0.8}), run("fedavg", {2: 0.7, 4: 0.7, 9: 0.9}, 3000, seed=1)]
    curve = convergence.mean_curve(sections(study(repeats, []))[0].lead.focus)
    assert [(own.round, own.bytes_sent, own.score) for own in curve] == [
        (2, 4000, pytest.approx(0.65)),
        (4, 8000, None),
        (9, 18000, pytest.approx(0.85)),
    ]


@pytest.mark.sweep
def test_the_page_warns_under_dp_and_the_csv_has_every_point():
    results = study([own.model_copy(update={"attacks": []}) for own in RUNS], [])
    html, figures = page.build(results)
    opening, rest = html.split("</header>")
    assert "curves-record.svg" in figures
    for phrase in ("computed from raw test data", "stopping early", "to reach 0.860", "5–9 rounds", "not reached"):
        assert phrase in rest
        assert phrase not in opening
    rows = list(csv.DictReader(spreadsheets.build(results)["curves.csv"].splitlines()))
    assert len(rows) == 11
    assert rows[5].items() >= {"method": "quick", "round": "2", "bytes_sent": "20", "score": "0.861"}.items()


def test_results_without_curves_have_no_level():
    (section,) = sections(study())
    assert not convergence.has_curves(section)
    assert convergence.common_level(section, math.inf) is None
