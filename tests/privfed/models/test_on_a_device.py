"""Each stacked path on a stand-in device: the CPU's results, with no wait and nothing sent."""

import pytest
import torch

from privfed.devices import within_memory
from privfed.models.adapted import Adapted
from privfed.models.building import build_model
from privfed.models.networks.architectures import network_for
from tests.privfed.models.kinds import CLASSES, KINDS, LOOPED, SHAPE, module_named
from tests.privfed.models.test_networks import TASK, clipped_sums, stack_for
from tests.privfed.stand_in import standing_in

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'", "ignore:LSTM with projections")
BY_DEFAULT = ("tanh", "convnet-small", "residual", "transformer", "embedding")
PAPERS = ("cnn", "vgg11", "resnet8", "resnet18", "mobilenet", "vit-tiny")
NAMES = [
    pytest.param(name, marks=[] if name in BY_DEFAULT else pytest.mark.sweep)
    for name in (*KINDS, *PAPERS)
    if name not in (*LOOPED, "tied")  # moving a module to the stand-in unties its weights, which CUDA does not
]


def step(network, weights, x, y):
    """All that training and attacks ask of a network."""
    factors, leaf = torch.ones_like(y, dtype=x.dtype), x.clone().requires_grad_()
    matched = sum(part.square().sum() for part in network.gradient_tensors(weights, leaf, y, factors))
    return [
        clipped_sums(network.record_gradients(weights, x, y), 0.5),
        network.gradient_sum(weights, x, y, factors),
        network.logits(weights, x),
        torch.autograd.grad(matched, leaf, materialize_grads=True)[0],
    ]


@pytest.mark.parametrize("name", NAMES)
def test_a_step_on_a_device_never_waits_and_gives_the_cpus_results(name):
    module = build_model(name, SHAPE, CLASSES, seed=0) if name in PAPERS else Adapted(module_named(name), SHAPE)
    here = network_for(module.double(), TASK)
    stack = stack_for(here, 2, 3, spread=0.01)
    with standing_in() as (device, counts):
        network, sent = network_for(module, TASK), device.there(stack)
        counts.clear()
        found = step(network, *sent)
        assert (counts["waits"], counts["bytes"], device.strays) == (0, 0, 0)
        found = device.back(found)
    assert type(network) is type(here)
    for there, expected in zip(found, step(here, *stack), strict=True):
        assert (there - expected).norm() <= 1e-8 * expected.norm()


@pytest.mark.parametrize("name", NAMES)
def test_more_lanes_and_records_take_no_more_operations(name):
    module = build_model(name, SHAPE, CLASSES, seed=0) if name in PAPERS else Adapted(module_named(name), SHAPE)
    stacks, taken = [stack_for(network_for(module, TASK), count, count) for count in (2, 3)], []
    with standing_in() as (device, counts):
        network = network_for(module, TASK)
        for stack in device.there(stacks):
            counts.clear()
            clipped_sums(network.record_gradients(*stack), 0.5)
            taken.append(counts["operations"])
    assert 0 < taken[1] <= taken[0]


def test_blocks_are_halved_after_memory_runs_out():
    tried = []

    def work():
        tried.append(network.limits)
        if len(tried) < 3:
            raise torch.cuda.OutOfMemoryError

    with standing_in():
        network = network_for(module_named("convnet-small"), TASK, SHAPE)
        within_memory(work)
        assert network_for(module_named("convnet-small"), TASK, SHAPE).limits == tried[2]
    assert (tried[2].units, tried[2].lanes) == (tried[0].units // 4, tried[0].lanes // 4)
