"""The same seed gives the results that it gave at commit 514bd4e, apart from rounding.

`figures.json` holds what `figures` returned for each study there. Change an entry only with a fault that it had.
CRFed without DP resamples by its own losses, so rounding changes its batches: on another kind of CPU, that commit too
gives other figures for it.
"""

import json
from pathlib import Path

import pytest

import privfed

SHARED = {"private_rows": 400, "clients": 4, "epsilons": 8, "repeats": 1, "shadows": 4}
METHODS = ("fedavg", "fedprox", "scaffold", "desa", "fedlap", "feddm", "feddistr", "crfed", "fedl2g", "fedproto")
STUDIES = {
    "quick": {"methods": "fedavg", "model": "linear", "attacks": ["lira", "local-models", "analytic"], "audit": False},
    **{method: {"methods": method} for method in METHODS},
}
# Rounding can move a few test rows over a class boundary, and swap a few candidates' scores.
TOLERANCES = {"accuracy": {"abs": 0.01}, "auc": {"abs": 0.01}, "epsilon": {"rel": 1e-4}}


def figures(name):
    """Every figure of a study's cells, by a path such as "fedavg/record/lira by server/auc"."""
    settings = {} if name == "feddistr" else {"rounds": 4}
    results = privfed.run(privfed.Study(**SHARED, **STUDIES[name], settings=settings), workers=1, device="cpu")
    found = {}
    for cell in (*results.cells, *results.references):
        own = {"status": cell.status, "accuracy": cell.accuracy, "bytes": cell.bytes_sent}
        if cell.guarantee and cell.privacy != "none":
            own["epsilon"] = cell.guarantee.epsilon
        for attack in cell.attacks:
            verdict = [word for word in ("succeeded", "inconclusive", "violation", "covered") if getattr(attack, word)]
            own[f"{attack.name} by {attack.observer}/verdict"] = " ".join(verdict)
            own[f"{attack.name} by {attack.observer}/auc"] = attack.auc
        if cell.audit:
            own["audit"] = cell.audit.verdict
            own |= {f"audit/{check.name}": check.verdict for check in cell.audit.checks}
        title = "/".join(filter(None, [cell.method, cell.control, cell.privacy]))
        found |= {f"{title}/{key}": value for key, value in own.items() if value is not None}
    return found


@pytest.mark.parametrize("name", ["quick", *(pytest.param(method, marks=pytest.mark.sweep) for method in METHODS)])
def test_a_study_gives_its_stored_figures(name):
    """It may give more, such as those of a new attack."""
    stored = json.loads(Path(__file__).with_name("figures.json").read_text(encoding="utf-8"))[name]
    expected = {}
    for path, value in stored.items():
        tolerance = TOLERANCES.get(path.rpartition("/")[2])
        expected[path] = pytest.approx(value, **tolerance) if tolerance else value
    found = figures(name)
    assert {path: found.get(path) for path in stored} == expected
