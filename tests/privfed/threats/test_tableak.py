"""`tableak` rebuilds a batch of rows where no noise hides them, and not where it does."""

import pytest

from tests.privfed.tables import patients, survey, write
from tests.privfed.threats.studies import found, study

BRIEF = {"test_share": 0.2, "references": False, "settings": {"rounds": 2}}


def test_rows_come_back_without_dp_and_not_with_it(tmp_path):
    table = {"data": write(tmp_path, survey()), "label_column": "outcome", "privacy": ["none", "record"], "epsilons": 1}
    cells = study("fedavg", ["tableak"], attack_settings={"tableak": {"steps": 120, "restarts": 3}}, **table, **BRIEF)
    plain, noisy = (found(cell)["tableak"] for cell in cells.cells)
    assert plain.columns_recovered > 0.75 > 0.5 > plain.nearest_public.columns_recovered
    assert (plain.succeeded, noisy.succeeded, noisy.control) == (True, False, "passed")


def test_images_are_skipped_with_the_reason():
    (cell,) = study("fedavg", ["tableak"], **BRIEF).cells
    assert (cell.attacks, "not a table" in cell.skipped_attacks[0].reason) == ([], True)


@pytest.mark.sweep
def test_the_defaults_rebuild_nearly_all_values_and_the_report_says_so(tmp_path):
    table = {"data": write(tmp_path, survey()), "label_column": "outcome"}
    (cell,) = study("fedavg", ["tableak"], tmp_path / "out", **table, **BRIEF).cells
    assert found(cell)["tableak"].columns_recovered >= 0.95
    assert "TabLeak" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


@pytest.mark.sweep
def test_a_regressions_rows_with_missing_values_come_back(tmp_path):
    table = {"data": write(tmp_path, patients()), "label_column": "age", "task": "regression"}
    (cell,) = study("fedavg", ["tableak"], **table, **BRIEF).cells
    assert found(cell)["tableak"].succeeded
