"""Heads that read pooled features, and a user's own model among a federation's."""

import logging

import pytest
import torch
from torch import nn
from torch.nn import functional

import privfed
from accounting.streams import Streams
from privfed.errors import InputError
from privfed.models.adapted import Adapted
from privfed.models.building import build_model, seeded_torch
from privfed.models.networks.architectures import has_trained_features, network_for, pooled_network
from privfed.models.networks.generic import GenericNetwork
from privfed.study import runner
from privfed.tasks import Classification
from tests.privfed.federations import CLASSES, SHAPE, records

NETS = """
from torch import nn

class Net(nn.Module):
    def __init__(self, input_shape, classes):
        super().__init__()
        self.out, self.hidden = nn.Linear(12, classes), nn.Linear(64, 12)

    def forward(self, x):
        return self.out(self.hidden(x.flatten(1)).relu()).log_softmax(1)

def normed(input_shape, classes):
    return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(64), nn.Linear(64, classes))
"""
STUDY = """
methods = "fedproto"
privacy = "record"
epsilons = 8
clients = 2
repeats = 1
attacks = "none"
audit = false
references = false
[settings.fedproto]
architectures = ["linear", "nets.py:{}"]
pooled_head = true
feature_width = 8
rounds = 1
"""


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.hidden = nn.Linear(12, CLASSES), nn.Linear(16, 12)

    def forward(self, x):
        features = self.hidden(x.flatten(1)).tanh()
        return features, self.out(features).log_softmax(1)


def network_called(name):
    with seeded_torch(0):
        own = {"head first": HeadFirst, "no linear layer": lambda: nn.Conv2d(1, CLASSES, 4)}
        module = Adapted(own[name](), SHAPE, CLASSES) if name in own else build_model(name, SHAPE, CLASSES, 0)
    return network_for(module, Classification(CLASSES), SHAPE)


@pytest.mark.parametrize("name", ["mlp", "convnet-small", "head first", "no linear layer"])
@pytest.mark.parametrize("width", [5, pytest.param(64, marks=pytest.mark.sweep)])
def test_the_last_weights_are_a_head_on_the_pooled_features_and_gradients_are_autograds(name, width):
    plain, data = network_called(name), records()
    pooled, x, y = pooled_network(plain, width, SHAPE, Streams.from_seed(0)), data.x[None, :6], data.y[None, :6]
    weights = pooled.initial_weights[None]
    features = functional.adaptive_avg_pool1d(plain.forward(plain.initial_weights[None], x).features, width)
    matrix, bias = pooled.split(weights[0])[-2:]
    assert torch.allclose(pooled.forward(weights, x).features, features, atol=1e-6)
    assert torch.allclose(pooled.logits(weights, x), features @ matrix.T + bias, atol=1e-6)
    assert not any("out." in tensor for tensor in pooled.shapes)
    assert pooled.why_not_stacked is None
    loop = GenericNetwork(pooled.module, pooled.task)
    assert torch.allclose(*(own.record_gradients(weights, x, y).norms() for own in (pooled, loop)), rtol=1e-4)


def test_features_without_parameters_are_told_from_others():
    learns = [has_trained_features(network_called(name), SHAPE) for name in ("linear", "mlp", "head first")]
    assert learns == [False, True, True]


def study_in(folder, factory="Net"):
    folder.mkdir(exist_ok=True)
    (folder / "nets.py").write_text(NETS)
    (folder / "study.toml").write_text(STUDY.format(factory))
    return privfed.Study.from_file(folder / "study.toml")


@pytest.mark.sweep
def test_an_own_architecture_is_found_beside_the_study_shipped_and_part_of_the_resume_key(
    tmp_path, caplog, monkeypatch
):
    monkeypatch.setattr(runner.reports, "render", lambda *_: None)
    shipped, pinned = [], runner.pinned
    monkeypatch.setattr(runner, "pinned", lambda bundles: shipped.extend(bundles) or pinned(bundles))

    def stored(study):
        (cell,) = privfed.run(study, tmp_path / "out", workers=1).cells
        assert "'linear' have no parameters" in cell.notes[0]
        return len(list((tmp_path / "out").rglob("*-records.json")))

    with caplog.at_level(logging.WARNING, "privfed"):
        assert stored(study_in(tmp_path / "first")) == 1
    assert caplog.text.count("have no parameters") == 1
    assert [bundle.files for bundle in shipped] == [{"nets.py": NETS.encode()}]
    moved = study_in(tmp_path / "moved")
    assert stored(moved) == 1
    (tmp_path / "moved/nets.py").write_text(NETS.replace("12", "13"))
    assert stored(moved) == 2


def test_an_own_architecture_that_breaks_dp_is_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"architecture 'normed': layer .* mixes the records"):
        privfed.run(study_in(tmp_path, "normed"), workers=1)


@pytest.mark.sweep
def test_pooled_and_own_models_are_released_and_audited(tmp_path):
    study = study_in(tmp_path)
    privfed.train(study, tmp_path / "model")
    loaded = privfed.load_model(tmp_path / "model", client=2, model=f"{tmp_path}/nets.py:Net")
    assert loaded.predict_proba(torch.zeros(2, 1, 8, 8).numpy()).shape == (2, 10)
    found = privfed.audit(
        method="fedproto", privacy="record", epsilon=8, clients=2, settings=study.settings["fedproto"]
    )
    assert found.verdict == "not refuted"
