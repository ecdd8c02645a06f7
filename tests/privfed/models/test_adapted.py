import copy
import textwrap

import numpy as np
import pytest
import torch
from torch import nn

from privfed import Study
from privfed.errors import ModelError
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility
from privfed.models.adapted import Adapted
from privfed.models.checks import explain_nan
from privfed.models.networks.architectures import network_for
from privfed.tasks import Classification

X = np.random.default_rng(0).normal(size=(400, 4)).astype(np.float32)
TEMPLATE = """
import sys, torch
from torch import nn
class Net(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.head = nn.Linear(8, {width})
        self.body = {body}
    def forward(self, x):
        {forward}
"""


class Ending(nn.Linear):
    def __init__(self, width, ending):
        super().__init__(4, width)
        self.ending = ending

    def forward(self, x):
        return self.ending(super().forward(x))


def planned(folder, body="nn.Linear(4, 8)", forward="return self.head(self.body(x))", width="classes", **fields):
    (folder / "net.py").write_text(textwrap.dedent(TEMPLATE.format(body=body, forward=forward, width=width)))
    y = X[:, 0] if "task" in fields else (X[:, 0] > 0).astype(int)
    fields = {"methods": "fedavg", "privacy": "record", "epsilons": 50, "clients": 2, "repeats": 1, **fields}
    study = Study(data=(X, y), model=f"{folder}/net.py:Net", settings={"rounds": 6}, **fields)
    dataset = load_dataset(study)
    return plan_cells(study, dataset, references=False)[0], dataset


@pytest.mark.parametrize("records", [1, 2, 5])
@pytest.mark.parametrize("ending", [lambda z: z, torch.squeeze, lambda z: z.sigmoid().view(-1)])
def test_one_logit_gives_the_binary_cross_entropy(ending, records):
    module, x, y = Ending(1, ending), torch.randn(records, 4), torch.arange(records) % 2
    logit = nn.Linear.forward(module, x)[:, 0]
    expected = nn.functional.binary_cross_entropy_with_logits(logit, y.float())
    assert torch.allclose(nn.functional.cross_entropy(Adapted(module, (4,))(x), y), expected, atol=1e-5)


@pytest.mark.parametrize("outputs", [3, None])
@pytest.mark.parametrize(
    "ending", [torch.squeeze, lambda z: z[..., None, None], lambda z: (z.repeat(1, 2), z), lambda z: {"logits": z}]
)
def test_logits_are_found_however_they_are_returned(ending, outputs):
    module, x = Ending(3, ending), torch.randn(1, 4)
    assert torch.equal(Adapted(module, (4,), outputs)(x), nn.Linear.forward(module, x))


def test_a_copy_keeps_the_names_and_shares_nothing():
    original = Adapted(nn.Sequential(nn.Dropout(), nn.Linear(4, 3)), (4,))
    model = copy.deepcopy(original).eval().double()
    model.load_state_dict({"1.weight": torch.ones(3, 4), "1.bias": torch.zeros(3)})
    assert model(torch.ones(1, 4).double()).tolist() == [[4, 4, 4]]
    assert original.inner.training
    assert original.inner[1].weight.max() < 1


TOKENS = "return self.head(self.body((2 * x[:, 0] + 3).clamp(0, 5).long()))"
KINDS = {
    "recurrent": {
        "body": "nn.GRU(4, 8, batch_first=True)",
        "forward": "return self.head(self.body(x[:, None])[1][0])",
    },
    "sparse": {"body": "nn.Embedding(6, 8, sparse=True)", "forward": TOKENS, "privacy": "none"},
    "padded": {"body": "nn.Embedding(6, 8, padding_idx=0)", "forward": TOKENS},
    "one chance": {"width": "1", "forward": "return self.head(self.body(x)).sigmoid().squeeze()"},
    "weight norm": {"body": "nn.utils.weight_norm(nn.Linear(4, 8))"},
    "parametrised": {"body": "nn.utils.parametrizations.weight_norm(nn.Linear(4, 8))"},
}


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("kind", KINDS)
def test_usual_kinds_of_model_learn(kind, tmp_path):
    assert measure_utility(*planned(tmp_path, **KINDS[kind])).accuracy > 0.75


def test_a_regressions_model_has_one_output(tmp_path):
    cell, _ = planned(tmp_path, forward="return self.head(self.body(x)).squeeze()", task="regression")
    network = cell.recipe().network
    assert network.predict(network.initial_weights, torch.zeros(5, 4)).shape == (5, 1)
    with pytest.raises(ModelError, match=r"one number for each record.*not \(3, 2\)"):
        planned(tmp_path, width="2", task="regression")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"body": "torch.jit.script(nn.Linear(4, 8))"}, r"'body' \(Linear\) is TorchScript"),
        ({"body": "nn.Embedding(6, 8, max_norm=1)", "forward": TOKENS}, r"'body' \(Embedding\) rewrites"),
        ({"body": "sys.exit(3)"}, r"the factory.* called sys.exit\(3\) at net.py:8"),
        ({"body": "nn.Linear(5, 8)"}, r"shaped \(3, 4\) it raised RuntimeError at net.py:10"),
        ({"forward": "return self.head(self.body(x)) if len(x) < 30 else sys.exit()"}, r"sys.exit\(\) at net.py:10"),
        ({"forward": "return self.head(self.body(x)) if len(x) < 30 else {}[1]"}, "KeyError at net.py:10"),
        ({"forward": "x = x.sqrt()\n        return self.head(self.body(x))"}, r"NaN at net.py:10, `x = x.sqrt\(\)`"),
        ({"forward": "x = (0 * self.body(x)).sqrt()\n        return self.head(x)"}, "not finite at net.py:10"),
        ({"forward": "return self.head(self.body(x)).detach()"}, "no gradient"),
        ({"forward": "return self.head(self.body(x)).T"}, r"shaped \(3, 2\) for this data, not \(2, 3\)"),
        (
            {"forward": "self.h = x + getattr(self, 'h', x).mean(); return self.head(self.body(self.h))"},
            "attribute 'h' carries a state",
        ),
    ],
)
def test_a_fault_is_refused_before_training_with_its_line_or_layer(parts, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        planned(tmp_path, **parts)


def test_nan_after_training_is_the_models_unless_the_weights_ran_away():
    module = Ending(3, lambda z: (z + 20).log())
    network, x = network_for(Adapted(module, (4,)), Classification(3)), torch.ones(2, 4)
    with pytest.raises(ModelError, match=r"NaN at test_adapted\.py"):
        explain_nan(network, torch.full((network.size,), -5.0), x)
    assert explain_nan(network, torch.full((network.size,), -1e20), x) is None


def test_a_cell_says_when_its_model_could_not_be_stacked(tmp_path):
    assert not any("loop" in note for note in planned(tmp_path)[0].notes)
    cell, dataset = planned(tmp_path, forward="return self.head(self.body(x)) if x.max() < 99 else x")
    assert any("slow loop" in note and "net.py:10" in note for note in cell.notes)
    assert measure_utility(cell, dataset).accuracy > 0.75


@pytest.mark.parametrize(
    ("body", "hidden", "blamed"),
    [
        ("nn.MultiheadAttention(8, 2{})", "self.body(h, h, h)[0][:, 0]", r"'body' \(MultiheadAttention\) mixes"),
        ("nn.TransformerEncoderLayer(8, 2, 8{})", "self.body(h).mean(1)", "'body.self_attn' .* mixes"),
        ("nn.LSTM(8, 8{})", "self.body(h)[0][:, -1]", r"'body' \(LSTM\) mixes"),
        ("nn.GRU(8, 8{})", "self.body(h)[1][-1]", "must return logits"),
    ],
)
def test_a_forgotten_batch_first_is_named(tmp_path, body, hidden, blamed):
    forward = f"h = x[..., None].repeat(1, 1, 8); return self.head({hidden})"
    with pytest.raises(ModelError, match=f"{blamed}.*batch_first=True"):
        planned(tmp_path, body.format(""), forward)
    (tmp_path / "mended").mkdir()
    assert planned(tmp_path / "mended", body.format(", batch_first=True"), forward)


def test_mixing_between_layers_is_not_blamed_on_a_layer(tmp_path):
    forward = "h = self.body(x.T[..., None])[0][-1]; return self.head(h - h.mean(0))"
    with pytest.raises(ModelError, match=r"the code before layer 'head' \(Linear\) mixes .* no mean"):
        planned(tmp_path, "nn.GRU(1, 8)", forward)
