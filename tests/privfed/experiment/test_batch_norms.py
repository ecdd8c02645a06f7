"""Studies, audits and releases of a model with batch norms."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch

import privfed
from privfed import InputError, Study
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility
from privfed.methods.registry import METHODS
from tests.privfed.threats.studies import found, study

SOURCE = """
import math
from torch import nn
from privfed.methods import FedAvg

def net(shape, classes):
    layers = nn.Linear(math.prod(shape), 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, classes)
    return nn.Sequential(nn.Flatten(), *layers)

class Silent(FedAvg):
    pass

class Declared(FedAvg):
    takes_batch_norm = True
"""
TAKEN = ["fedavg", "fedprox", "scaffold", "local", "pooled", "fedl2g", "fedproto", "feddistill", "fedhe", "fedir"]
REFUSAL = r"'2' \(BatchNorm1d\) mixes the records.*GroupNorm.*privacy to none"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("normed") / "own.py"
    path.write_text(SOURCE)
    return path


def planned(**fields):
    own = Study(**{"methods": "fedavg", "privacy": "none", "repeats": 1, "clients": 3, **fields})
    dataset = load_dataset(own)
    return plan_cells(own, dataset, references=False), dataset


@pytest.mark.parametrize("privacy", [["none", "record"], ["client"]])
def test_dp_is_refused_by_the_layers_name(file, privacy):
    with pytest.raises(InputError, match=REFUSAL):
        planned(model=f"{file}:net", privacy=privacy)


def test_dp_is_refused_for_one_clients_architecture(file):
    with pytest.raises(InputError, match=REFUSAL):
        planned(methods="fedproto", privacy="record", settings={"architectures": ["mlp", f"{file}:net"]})


def test_a_method_runs_only_if_its_own_class_says_so(file):
    methods = ["fedlap", "crfed", f"{file}:Silent", f"{file}:Declared"]
    (*refused, silent, declared), _ = planned(model=f"{file}:net", methods=methods)
    assert all("does not run with batch norms, such as layer '2'" in cell.unsupported for cell in refused)
    assert "takes_batch_norm = True" in silent.unsupported
    assert declared.unsupported is None
    assert any("one row" in note for note in declared.notes)


def test_batches_that_are_all_too_small_are_refused(file):
    with pytest.raises(InputError, match=r"batch_size: .* can't train on one row"):
        planned(model=f"{file}:net", settings={"batch_size": 1})


@pytest.mark.sweep
@pytest.mark.parametrize("method", METHODS)
def test_each_method_learns_or_is_refused(file, method):
    (cell,), dataset = planned(model=f"{file}:net", methods=method)
    assert (cell.unsupported is None) == (method in TAKEN)
    assert cell.unsupported or measure_utility(cell, dataset).accuracy > 0.85


@pytest.mark.sweep
def test_attacks_find_a_leak_or_say_that_they_did_not_run(file):
    attacks = ["lira", "local-models", "fedmia-loss", "fedmia-cosine", "classes", "imprint", "cosine", "labels"]
    fields = {"clients": 8, "private_rows": 160, "dirichlet_alpha": 0.3, "min_client_size": 8, "references": False}
    (cell,) = study("fedavg", attacks, model=f"{file}:net", settings={"rounds": 12}, **fields).cells
    server = found(cell)
    assert min(server[name].auc for name in ("local-models", "fedmia-loss", "fedmia-cosine")) > 0.6
    assert found(cell, "final-model")["lira"].auc > 0.55
    assert server["classes from update"].presence_auc > 0.8
    assert server["imprint"].psnr > 30
    assert {own.name for own in cell.skipped_attacks if "batch norms" in own.reason} == {"cosine", "labels"}


@pytest.mark.sweep
def test_attacks_that_replay_class_means_say_that_they_did_not_run(file):
    fields = {"clients": 2, "private_rows": 40, "references": False, "settings": {"rounds": 1}}
    (cell,) = study("fedproto", ["class-tracing", "class-inversion"], model=f"{file}:net", **fields).cells
    assert not cell.attacks
    assert ["batch norms" in own.reason for own in cell.skipped_attacks] == [True, True]


def test_a_released_model_keeps_its_statistics(file, tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 4))
    fields = {"data": (x, (x[:, 0] > 0).astype(int)), "model": f"{file}:net", "clients": 2, "settings": {"rounds": 6}}
    with pytest.raises(InputError, match=REFUSAL):
        privfed.train(Study(**fields), tmp_path)
    privfed.train(Study(**fields, privacy="none"), tmp_path)
    loaded = privfed.load_model(tmp_path, model=f"{file}:net")
    (stored,) = map(safetensors.torch.load_file, Path(tmp_path).glob("*.safetensors"))
    assert (stored["2.running_var"] - 1).abs().min() > 1e-3
    assert (loaded.predict(x) == fields["data"][1]).mean() > 0.9
    assert np.allclose(loaded.predict_proba(x[3:4]), loaded.predict_proba(x)[3:4], atol=1e-6)
