"""The study files of examples/papers, with their own models and clients, on a stand-in for CIFAR and cut short."""

from pathlib import Path

import numpy as np
import pytest

import privfed
from privfed.data import builtin
from privfed.experiment.settings import check_tables
from privfed.methods.registry import find_method
from tests.privfed.methods.test_feddistr import checkpoint

FOLDER = Path(__file__).parents[1] / "examples" / "papers"
PAPERS = ("desa", "fedlap", "feddistr", "crfed", "fedl2g")
CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
ONCE = (
    *("rounds", "local_epochs", "warmup_rounds", "ipc", "matching_steps", "trajectories", "batches", "server_epochs"),
    *("radius_epochs", "inversion_steps", "sampling_steps", "classifier_steps", "offline_steps", "generator_steps"),
)
SHORT = dict.fromkeys(ONCE, 1) | {"segments": 2, "samples": 40, "quiz_size": 2}


def stand_in(folder, name):
    """Random pixels in CIFAR's own format: 400 training rows, and 20 for testing."""
    labels = np.arange(420) % (100 if name == "cifar100" else 10)
    columns = [labels // 5, labels] if name == "cifar100" else [labels]
    records = np.column_stack([*columns, np.random.default_rng(0).integers(256, size=(420, 3072))]).astype(np.uint8)
    folder.mkdir()
    files = ("train", "test") if name == "cifar100" else ("data_batch_1", "test_batch")
    for file, rows in zip(files, np.split(records, [400]), strict=True):
        (folder / f"{file}.bin").write_bytes(rows.tobytes())
    (folder / "batches.meta.txt").write_text(CIFAR10)
    return folder


def shortened(study):
    settings = {key: dict(own) if isinstance(own, dict) else own for key, own in study.settings.items()}
    for name in study.methods:
        keys = find_method(name).Settings.model_fields
        settings[name] = settings.get(name, {}) | {key: value for key, value in SHORT.items() if key in keys}
    if "fedhe" in settings:
        settings["fedhe"]["local_steps"] = 1
    return settings


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.toml")), ids=lambda path: path.stem)
def test_every_setting_reaches_a_method(path):
    study = privfed.Study.from_file(path)
    methods = {name: find_method(name) for name in study.methods}
    check_tables(study.settings, methods)
    check_tables(study.grid, methods, "grid")
    assert len(methods) > 1


@pytest.mark.sweep
@pytest.mark.parametrize("paper", PAPERS)
def test_a_shortened_round_finishes(paper, tmp_path, monkeypatch):
    monkeypatch.setattr(builtin, "_downloaded", lambda name, *_: [stand_in(tmp_path / name, name)])
    path = FOLDER / f"{paper}.toml"
    settings = shortened(privfed.Study.from_file(path))
    if paper == "feddistr":
        settings[paper] |= {"backbone": checkpoint(tmp_path, "epsilon"), "resolution": 8}
    brief = {"repeats": 1, "min_client_size": 12, "references": False, "grid": {}, "public_share": 0.025}
    study = privfed.Study.from_file(path, settings=settings, **brief)
    cells = privfed.run(study, tmp_path / "run", workers=1).cells
    assert {(cell.method, cell.privacy) for cell in cells} == {(m, p) for m in study.methods for p in study.privacy}
    assert [cell.reason for cell in cells if cell.status != "ok"] == []
    assert all(cell.bytes_sent and cell.curve[-1].round >= 1 for cell in cells)
