"""What DeSA, FedLAP and FedDM share, and what must hold for each."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import privfed
from accounting.streams import Streams
from privfed.engine.recipe import Holding
from privfed.engine.simulation import run_stack
from privfed.methods.synthesis.augmentation import FAMILIES, Augmentation, transform
from privfed.study.audit.method import checks
from tests.privfed.federations import holding, plain_recipe, records, run
from tests.privfed.tables import patients, write

METHODS = pytest.mark.parametrize("method", ["desa", "fedlap", "feddm"])
LEVELS = pytest.mark.parametrize("level", ["none", "record", "client"])
BRIEF = {"rounds": 2, "matching_steps": 3}


@pytest.mark.parametrize("family", FAMILIES["full"])
def test_augmentation_is_paired_and_differentiable(family):
    images, numbers = torch.randn(4, 3, 16, 16, generator=torch.Generator().manual_seed(0)), np.array([0.1, 0.8, 0.3])
    together = transform(images.requires_grad_(), family, numbers)
    assert torch.allclose(together[2:3], transform(images[2:3], family, numbers), atol=1e-6)
    assert not torch.allclose(together, images, atol=1e-3)
    assert torch.autograd.grad(together.square().sum(), images)[0].abs().sum() > 0


def test_augmentations_have_their_stated_reach():
    dot = torch.zeros(1, 1, 32, 32).index_put_(tuple(torch.tensor([i]) for i in (0, 0, 16, 16)), torch.ones(1))
    assert transform(dot, "shift", np.array([0.0, 0.999, 0]))[0, 0, 12, 20] == 1
    assert transform(torch.ones(1, 1, 32, 32), "cut-out", np.array([0.5, 0.5, 0])).mean() == 0.75
    for family, neutral in (("colour", 0.5), ("rotate", 0.5), ("scale", 5 / 11), ("mirror", 0.9)):
        assert torch.allclose(transform(dot, family, np.full(3, neutral)), dot, atol=1e-5)


def test_each_class_gets_its_own_draw():
    augment = Augmentation.draw("full", np.random.default_rng(0), groups=3)
    x, groups = torch.randn(1, 1, 1, 8, 8).expand(2, 3, 1, 8, 8), torch.tensor([[0, 1, 2], [2, 1, 0]])
    found = augment(x, groups)
    assert torch.equal(found[0], found[1].flip(0))
    assert not torch.equal(found[0, 0], found[0, 1])


@METHODS
@LEVELS
def test_a_federation_runs_the_same_alone_and_in_a_stack(method, level, float64):
    recipe = plain_recipe(method, level, participation=0.7, **BRIEF)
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
    settings = {"preset": "paper", "rounds": 1, "matching_steps": 2, "ipc": 2, **fewer[method]}
    recipe = plain_recipe(method, level, (12, 12), "convnet-small", **settings)
    assert run(recipe)[0].weights.isfinite().all()


@METHODS
@LEVELS
def test_clients_without_records_and_rounds_without_clients_do_no_harm(method, level):
    recipe = plain_recipe(method, level, rounds=4, matching_steps=2, participation=0.05 if level == "client" else 1.0)
    lone = Holding(np.arange(1), np.array([1]), Streams.from_seed(0))
    assert run(recipe, held=lone)[0].weights.isfinite().all()


@METHODS
@pytest.mark.parametrize("privacy", ["record", "client"])
def test_no_sound_form_is_refuted(method, privacy, monkeypatch):
    monkeypatch.setattr(checks, "FULL", replace(checks.FULL, observations=10_000, canary_runs=2))
    settings = {**BRIEF, "augmentation": "gentle"}
    found = privfed.audit(
        method=method, privacy=privacy, epsilon=8, clients=4 if privacy == "record" else 30, settings=settings
    )
    assert found.verdict == "not refuted"
    assert found.figure("longest_probe") == pytest.approx(1, abs=1e-4)


def test_all_three_learn_from_a_table_and_keep_uncovered_rows_out_of_the_report(tmp_path):
    methods = ["desa", "fedlap", "feddm"]
    fields = {
        "privacy": ["none", "record"],
        "epsilons": 8,
        "attacks": "none",
        "repeats": 1,
        "audit": False,
        "clients": 2,
        "label_column": "outcome",
    }
    results = privfed.run(
        privfed.Study(data=write(tmp_path, patients(1500)), methods=methods, **fields), tmp_path / "out", workers=1
    )
    assert all(cell.accuracy > results.data.majority_accuracy + 0.05 for cell in results.cells)
    assert [cell.synthetic.samples is not None for cell in results.cells] == [False] * 3 + [True] * 3
    assert {cell.method for cell in results.references if cell.control} == set(methods)
    assert "Synthetic records of feddm" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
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
