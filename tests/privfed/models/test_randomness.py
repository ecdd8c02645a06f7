"""Random layers train in stacks, with draws of its own for each record."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from privfed.models.adapted import Adapted
from privfed.models.building import seeded_torch
from privfed.models.networks.architectures import network_for
from privfed.models.networks.interception import FitForStacks
from privfed.tasks import Classification
from tests.privfed.models.kinds import CLASSES, SHAPE, Free, steps

attend = functional.scaled_dot_product_attention


def attention(**options):
    layer = nn.MultiheadAttention(18, 2, dropout=0.3, batch_first=True, **options)
    return lambda m, x: m.layer(x, x, x, need_weights=False)[0], layer


def plain(layer):
    return lambda m, x: m.layer(x), layer


def dropped(mask, is_training):
    return mask.bernoulli_(0.7) if is_training else 1


RANDOM = {
    "encoder": lambda: plain(nn.TransformerEncoderLayer(18, 2, 8, batch_first=True)),
    "attention": attention,
    "attention with a bias key": lambda: attention(add_bias_kv=True),
    "dot product": lambda: (lambda m, x: attend(x, x, x, dropout_p=0.3 * m.training), None),
    "in place": lambda: plain(nn.Dropout(inplace=True)),
    "rrelu": lambda: plain(nn.RReLU(inplace=True)),
    "mask from new_empty": lambda: (lambda m, x: x * dropped(x.new_empty(x.shape), m.training), None),
    "mask from empty": lambda: (lambda m, x: x * dropped(torch.empty(x.shape), m.training), None),
}


@pytest.mark.parametrize("kind", RANDOM)
def test_equal_records_in_equal_lanes_get_different_draws(kind):
    with seeded_torch(0):
        compute, layer = RANDOM[kind]()
        module = Free(lambda m, x: compute(m, m.first(steps(x))), first=nn.Linear(18, 18), layer=layer)
        network = network_for(Adapted(module, SHAPE), Classification(CLASSES))
        weights, x = network.initial_weights.expand(2, -1), torch.randn(SHAPE).expand(2, 3, *SHAPE)
        norms = network.record_gradients(weights, x, torch.zeros(2, 3).long()).norms()
    assert network.why_not_stacked is None
    assert norms.flatten().sort().values.diff().min() > 1e-5


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"is_causal": True, "scale": 0.2},
        {"attn_mask": torch.ones(5, 5).tril(-1).bool()},  # the first query sees nothing
        {"attn_mask": torch.arange(5.0)[None]},
        {"enable_gqa": True},
    ],
)
def test_attention_with_dropout_is_torchs_for_the_same_draws(options):
    with seeded_torch(0):
        query, (key, value) = torch.randn(2, 4, 5, 3), torch.randn(2, 2, 2 if "enable_gqa" in options else 4, 5, 3)
    with seeded_torch(1):
        expected = attend(query, key, value, dropout_p=0.4, **options)
    with seeded_torch(1), FitForStacks():
        assert torch.allclose(attend(query, key, value, dropout_p=0.4, **options), expected, atol=1e-6)
