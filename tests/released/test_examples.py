"""The first release's examples still run. `examples/` is a copy of them, and is never edited."""

import runpy
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import privfed
from privfed import Claim, Study
from privfed.experiment.planning import load_dataset, plan_cells

EXAMPLES = Path(__file__).with_name("examples")
CONTROLS = tomllib.loads((EXAMPLES / "controls/controls.toml").read_text(encoding="utf-8"))
METHODS = [own for own in CONTROLS["control"] if "method" in own["broken"]]
SMALL = {"private_rows": 120, "clients": 3, "epsilons": 8, "repeats": 1, "attacks": "none", "audit": False}
ON_DIGITS = {
    "data": "digits",
    "label_column": None,
    "columns": {},
    "front_end": None,
    "min_client_size": 1,
    "public_share": 0.1,
}


def outcomes(study):
    return {(cell.status, cell.reason) for cell in privfed.run(study, workers=1, device="cpu").cells}


def claim_of(control, side):
    own = {**control.get("claim", {}), **control[side]}
    kind = next(kind for kind in ("step", "aggregate", "method") if kind in own)
    subject = f"{EXAMPLES}/controls/{own[kind]}" if ".py:" in own[kind] else own[kind]
    return Claim(**{**CONTROLS[kind], **own, kind: subject})


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.stem)
def test_a_study_file_opens_and_its_methods_take_their_settings(path):
    Study.from_file(path)
    # Calibration is the slow part of planning, so it is left to the one file that is run.
    study = Study.from_file(path, **SMALL, **ON_DIGITS, privacy="none")
    assert plan_cells(study, load_dataset(study))


def test_a_study_file_runs():
    study = Study.from_file(EXAMPLES / "skewed-digits.toml", **SMALL, settings={"rounds": 2})
    assert outcomes(study) == {("ok", None)}


@pytest.mark.parametrize("model", ["tanh_cnn", "mlp_512"])
def test_the_method_trains_the_models(model):
    own = {"methods": f"{EXAMPLES}/sign_sgd.py:SignSGD", "model": f"{EXAMPLES}/models.py:{model}"}
    assert outcomes(Study(**SMALL, **own, privacy=["record", "client"], settings={"rounds": 2})) == {("ok", None)}


def test_the_controls_methods_train():
    methods = sorted({claim_of(control, side).method for control in METHODS for side in ("broken", "twin")})
    study = Study(**SMALL, methods=methods, model="linear", privacy="record", settings={"rounds": 2})
    assert outcomes(study) == {("ok", None)}


def test_the_claim_files_open_and_their_functions_run():
    claims = {path.stem: Claim.from_file(path) for path in (EXAMPLES / "audits").glob("*.toml")}
    assert privfed.audit(claims["consortium"]).verdict == "refuted"
    file, _, name = claims["opacus"].step.rpartition(":")
    model = torch.nn.Linear(3, 2)
    before = model.weight.detach().clone()
    runpy.run_path(file)[name](model)(torch.randn(4, 3, requires_grad=True), torch.tensor([0, 1, 0, 1]))
    assert (model.weight != before).all()
    file, _, name = claims["flower"].aggregate.rpartition(":")
    assert runpy.run_path(file)[name]([[np.ones(3)]] * 10, [1] * 10)[0].shape == (3,)


@pytest.mark.parametrize(
    "control",
    [
        pytest.param(own, id=str(number), marks=() if number in (1, 7) else pytest.mark.sweep)
        for number, own in enumerate(CONTROLS["control"], 1)
    ],
)
def test_a_controls_fault_is_refuted_by_its_check(control):
    checks = privfed.audit(claim_of(control, "broken"), isolate=False).checks
    assert {check.name: check.verdict for check in checks}[control["check"]] == "refuted"
