"""What must hold for each of the papers' methods and their baselines."""

from pathlib import Path

import numpy as np
import pytest
import torch

import privfed
from accounting.streams import Streams
from privfed.auditing.replay import checks
from privfed.engine.holdings import Holding
from privfed.engine.simulation import run_stack
from tests.privfed.federations import holding, plain_recipe, records, run
from tests.privfed.tables import patients, write

BRIEF = {
    **{method: {"rounds": 2, "matching_steps": 3} for method in ("desa", "fedlap", "feddm")},
    **{method: {"rounds": 2} for method in ("fedl2g", "fedproto", "feddistill")},
    "feddistr": {"pretraining_steps": 20, "inversion_steps": 3, "samples": 40, "classifier_steps": 3},
    "crfed": {"rounds": 3, "offline_steps": 5, "threshold_every": 2},
}
METHODS = pytest.mark.parametrize("method", BRIEF)
LEVELS = pytest.mark.parametrize("level", ["none", "record", "client"])


def with_participation(method, share):
    return BRIEF[method] | ({} if method == "feddistr" else {"participation": share})


@METHODS
@LEVELS
def test_a_federation_runs_the_same_alone_and_in_a_stack(method, level, float64):
    recipe = plain_recipe(method, level, **with_participation(method, 0.7))
    uneven = Holding(np.arange(100, 170), np.repeat([0, 1, 2], [2, 60, 8]), Streams.from_seed(5))
    holdings = [holding((40, 40, 40)), uneven]
    for held, stacked in zip(holdings, run_stack(recipe, records(), holdings), strict=True):
        (alone,) = run_stack(recipe, records(), [held])
        assert torch.allclose(alone.weights, stacked.weights, atol=1e-7)
        assert alone.bytes_sent == stacked.bytes_sent


@METHODS
@LEVELS
def test_the_paper_preset_runs_when_scaled_down_by_settings(method, level):
    fewer = {"desa": {"architectures": ["alexnet", "mlp"], "synthesis_model": "convnet-small", "batch_size": 8}}
    fewer |= {
        "fedlap": {"batches": 1, "segments": 2, "server_epochs": 2, "radius_epochs": 2},
        "feddm": {"server_epochs": 2},
    }
    fewer = {name: {"rounds": 1, "ipc": 2, **own} for name, own in fewer.items()}
    fewer |= {name: {"architectures": ["alexnet", "mlp"], "rounds": 1} for name in ("fedproto", "feddistill")}
    fewer["fedl2g"] = {**fewer["fedproto"], "warmup_rounds": 1, "quiz_size": 2}
    settings = {"preset": "paper", **BRIEF[method], **fewer.get(method, {})}
    recipe = plain_recipe(method, level, (12, 12), "convnet-small", **settings)
    assert run(recipe)[0].weights.isfinite().all()


@METHODS
@LEVELS
def test_clients_without_records_and_rounds_without_clients_do_no_harm(method, level):
    recipe = plain_recipe(method, level, **with_participation(method, 0.05 if level == "client" else 1.0))
    lone = Holding(np.arange(1), np.array([1]), Streams.from_seed(0))
    assert run(recipe, held=lone)[0].weights.isfinite().all()


@METHODS
@pytest.mark.parametrize("privacy", ["record", "client"])
@pytest.mark.parametrize("thorough", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_no_sound_form_is_refuted(method, privacy, thorough, monkeypatch):
    monkeypatch.setattr(checks, "FULL", checks.Effort(thorough, canaries=5_000, canary_runs=2))
    settings = BRIEF[method] | ({"augmentation": "gentle"} if "matching_steps" in BRIEF[method] else {})
    found = privfed.audit(
        method=method, privacy=privacy, epsilon=8, clients=4 if privacy == "record" else 30, settings=settings
    )
    assert found.verdict == "not refuted"
    assert 0.1 < found.figure("longest_probe") <= 1.0001


@pytest.mark.sweep
def test_the_papers_methods_learn_from_a_table_and_keep_uncovered_rows_out_of_the_report(tmp_path):
    methods = ["desa", "fedlap", "feddm", "feddistr", "crfed", "fedl2g", "fedproto", "feddistill"]
    fields = {
        "privacy": ["none", "record"],
        "epsilons": 8,
        "attacks": "none",
        "repeats": 1,
        "audit": False,
        "settings": {"pretraining_steps": 400},
        "clients": 2,
        "label_column": "outcome",
    }
    results = privfed.run(
        privfed.Study(data=write(tmp_path, patients(1500)), methods=methods, **fields), tmp_path / "out", workers=1
    )
    assert all(cell.accuracy > results.data.majority_accuracy + 0.05 for cell in results.cells)
    assert [cell.synthetic.samples for cell in results.cells if cell.synthetic] == [None] * 6
    assert {cell.method for cell in results.references if cell.control} == set(methods) - {
        "crfed",
        "fedproto",
        "feddistill",
    }
    assert "Synthetic records of feddm" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "Also learns from the public split" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert (tmp_path / "out/figures/traffic-record.pdf").exists()


@pytest.mark.parametrize(
    ("method", "privacy", "setting", "words"),
    [
        ("fedlap", "record", 'init = "real"', "edited copies"),
        ("feddm", "record", 'init = "real"', "edited copies"),
        ("desa", "record", 'init = "real"', "edited copies"),
        ("fedlap", "record", 'radius_rule = "min"', "raw records"),
        ("fedlap", "client", 'radius_rule = "median"', "raw records"),
        ("fedlap", "client", "weight_by_size = true", "large client"),
        ("feddm", "client", "weight_by_size = true", "large client"),
        ("desa", "client", 'graph = "ring"', "single client's message"),
        ("desa", "client", 'teacher = "neighbours"', "single client's message"),
        ("desa", "none", "graph = [[1, 2], [3, 4], [4, 5]]", "no path leads from client 1 to client 3"),
        ("desa", "none", "graph = [[1, 9]]", "client 9"),
        ("desa", "none", "participation = 0.3", "at least 2 active"),
        ("desa", "none", 'architectures = ["convnett"]', "Did you mean 'convnet'"),
        ("crfed", "record", 'harmoniser = "kde"', "every other's weight"),
        ("crfed", "client", 'selection = "indicator"', "independently of their data"),
        ("feddistr", "record", 'generator = "mean"', "exact cluster means"),
        ("fedl2g", "none", "quiz_size = 250", "too few for a quiz"),
        ("feddm", "none", 'preset = "large"', "'small' or 'paper'"),
    ],
)
def test_settings_that_void_a_guarantee_or_cannot_run_get_status_2(cli, tmp_path, method, privacy, setting, words):
    (tmp_path / "study.toml").write_text(f"[settings.{method}]\n{setting}")
    status, _, err = cli(
        "run", tmp_path / "study.toml", "--method", method, "--privacy", privacy, "--out", tmp_path / "out"
    )
    assert status == 2
    assert words in err
    assert not (tmp_path / "out").exists()


def test_the_example_method_is_run_attacked_and_audited():
    method = f"{Path(__file__).parents[3] / 'examples/sign_sgd.py'}:SignSGD"
    study = privfed.Study(methods=method, epsilons=8, repeats=1, clients=40, shadows=2, attacks=["rmia", "labels"])
    plain, *private = privfed.run(study, workers=1).cells
    assert plain.accuracy > 0.85
    assert [attack.control for attack in plain.attacks if attack.name == "labels" and attack.observer == "server"] == [
        "passed"
    ]
    assert [cell.audit.verdict for cell in private] == ["not refuted"] * 2
