"""A model's first layer and its head are those that run first and last, however it declares them."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from privfed.errors import InputError
from privfed.models.adapted import Adapted
from privfed.models.building import seeded_torch
from privfed.models.networks.architectures import has_trained_features, network_for
from privfed.tasks import Classification
from privfed.threats.recorded.training import Training
from privfed.threats.recorded.update import Update
from tests.privfed.threats.studies import found, study

CLASSES, SHAPE = 3, (6,)
HEADS = {
    "module": lambda out, x: out(x).log_softmax(1),
    "functional": lambda out, x: functional.linear(x, out.weight, out.bias),
    "no bias": lambda out, x: functional.linear(x, out.weight),
    "normalised": lambda out, x: functional.linear(x, functional.normalize(out.weight), out.bias),
    "product": lambda out, x: x @ out.weight.T + out.bias,
}
NETS = """
from torch import nn
from torch.nn import functional

class Net(nn.Module):
    def __init__(self, order, call):
        super().__init__()
        layers, self.call = {"hidden": nn.Linear(64, 12), "out": nn.Linear(12, 10)}, call
        for name in order:
            self.add_module(name, layers[name])

    def forward(self, x):
        return self.call(self.out, self.hidden(x.flatten(1)).relu())

def in_order():
    return Net(["hidden", "out"], lambda out, x: out(x))

def head_first():
    return Net(["out", "hidden"], lambda out, x: out(x))

def functional_head():
    return Net(["out", "hidden"], lambda out, x: functional.linear(x, out.weight, out.bias))

def no_bias():
    return Net(["out", "hidden"], lambda out, x: functional.linear(x, out.weight))
"""
BRIEF = {"references": False, "clients": 2, "private_rows": 200, "shadows": 0}


class Shuffled(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.out, self.hidden, self.unused = nn.Linear(5, CLASSES), nn.Linear(6, 5), nn.Linear(5, CLASSES)
        self.head = HEADS[head]

    def forward(self, x):
        assert len(self.out.weight.T) == 5  # looking at a weight is no use of it
        return self.head(self.out, self.hidden(x).tanh())


def adapted(head):
    with seeded_torch(0):
        return Adapted(Shuffled(head), SHAPE, CLASSES)


@pytest.fixture
def nets(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    return tmp_path / "nets.py"


@pytest.mark.parametrize("head", HEADS)
def test_the_features_the_order_and_the_head_follow_the_forward_pass(head):
    module, x = adapted(head), torch.linspace(-1, 1, 24).view(4, 6)
    network = network_for(module, Classification(CLASSES), SHAPE)
    weights = network.initial_weights
    assert network.why_not_stacked is None
    assert next(iter(network.shapes)) == "out.weight"
    assert torch.allclose(network.forward(weights[None], x[None]).features[0], module.hidden(x).tanh())
    assert has_trained_features(network, SHAPE)
    expected = [module.hidden.weight, module.hidden.bias, module.out.weight, *[module.out.bias] * (head != "no bias")]
    assert [own.tolist() for own in network.in_order_of_use(weights, SHAPE)] == [own.tolist() for own in expected]
    assert network.linear_head(SHAPE) == (("out.weight", "out.bias") if head in ("module", "functional") else None)


def test_a_part_that_cannot_read_records_keeps_its_declared_order():
    network = network_for(nn.Sequential(nn.Flatten(), nn.Linear(5, CLASSES)), Classification(CLASSES))
    assert [own.shape for own in network.in_order_of_use(network.initial_weights, SHAPE)] == [(3, 5), (3,)]


def test_a_recorded_update_is_read_from_the_layer_that_runs_first():
    module = adapted("module")
    change = {name: torch.ones_like(own) for name, own in module.named_parameters()}
    weight, bias = Update(module, change, {}, SHAPE, 1, Training("sgd", 1, 0.1)).first_layer
    assert weight is change["hidden.weight"]
    assert bias is change["hidden.bias"]


def test_attacks_read_a_model_that_declares_its_head_first(nets):
    attacks = ["analytic", "labels", "classes"]
    (cell,) = study("fedavg", attacks, model=f"{nets}:head_first", settings={"rounds": 1}, **BRIEF).cells
    assert sorted(found(cell)) == ["analytic", "classes from update", "labels"]
    assert found(cell)["analytic"].exact_share == 1
    assert found(cell)["labels"].succeeded


def test_fedproto_predicts_alike_however_the_head_is_declared_or_called(nets):
    def accuracy(factory):
        (cell,) = study("fedproto", "none", model=f"{nets}:{factory}", settings={"rounds": 2}, **BRIEF).cells
        assert not any("no parameters" in note for note in cell.notes)
        return cell.accuracy

    assert accuracy("in_order") == accuracy("functional_head") > 0.3


def test_fedproto_refuses_by_name_a_head_that_it_cannot_replace(nets):
    with pytest.raises(InputError, match=r"architecture 'no_bias': .* pooled_head = true, or predict_by = \"head\""):
        study("fedproto", "none", model=f"{nets}:no_bias", **BRIEF)


@pytest.mark.sweep
@pytest.mark.parametrize("fix", [{"pooled_head": True}, {"predict_by": "head"}])
def test_either_fix_lets_fedproto_train_that_model(nets, fix):
    (cell,) = study("fedproto", "none", model=f"{nets}:no_bias", settings={"rounds": 3, **fix}, **BRIEF).cells
    assert cell.accuracy > 0.2
