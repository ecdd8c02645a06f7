import runpy
from pathlib import Path

import pytest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[3] / "benchmarks/controls.py"))
CONTROLS, audit = BENCHMARK["CONTROLS"], BENCHMARK["audit"]


@pytest.mark.parametrize("number", range(1, len(CONTROLS) + 1))
def test_the_fault_is_refuted_by_its_check_and_its_twin_is_not(number):
    control = CONTROLS[number - 1]
    for seed in (0,) if "method" in control["broken"] or number == 14 else (0, 1):
        caught = {check.name: check.verdict for check in audit(control, "broken", seed).checks}
        assert caught[control["check"]] == "refuted"
        assert audit(control, "twin", seed).verdict == "not refuted"
