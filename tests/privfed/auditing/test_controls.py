import runpy
from pathlib import Path

import pytest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/controls.py"))
CONTROLS, audit = BENCHMARK["CONTROLS"], BENCHMARK["audit"]
# Sound code costs seconds, and other tests pass some like it. Control 13's step is sound, and 14 has 10,000 steps.
QUICK_TWINS, SLOW = (3, 7, 8), (13, 14)


def numbers(is_quick):
    marks = {True: (), False: pytest.mark.sweep}
    return [pytest.param(number, marks=marks[is_quick(number)]) for number in range(1, len(CONTROLS) + 1)]


@pytest.mark.parametrize("number", numbers(lambda number: number not in SLOW))
def test_the_fault_is_refuted_by_its_check(number):
    control = CONTROLS[number - 1]
    assert {check.name: check.verdict for check in audit(control, "broken", 0).checks}[control["check"]] == "refuted"


@pytest.mark.parametrize("number", numbers(lambda number: number in QUICK_TWINS))
def test_its_twin_is_not_refuted(number):
    assert audit(CONTROLS[number - 1], "twin", 0).verdict == "not refuted"
