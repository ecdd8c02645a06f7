"""A new loss needs one file: here, the absolute error."""

from dataclasses import dataclass, replace

import pytest
import torch

from accounting import calibrate_plan
from accounting.streams import Streams
from privfed import InputError
from privfed.engine.recipe import Recipe
from privfed.models.networks.architectures import named_network
from privfed.tasks import Classification, Regression, Task
from tests.privfed.federations import SHAPE, facts_of, form_of, records, run

SIZES = (100, 100, 100)


@dataclass(frozen=True)
class AbsoluteError(Regression):
    loss_gradients = Task.loss_gradients

    def losses(self, outputs, y):
        return (outputs[..., 0] - y).abs()


def regress(method, level, model):
    data = records()
    data = replace(data, y=data.x[:, 0, 1, 1] - data.x[:, 0, 2, 2])
    network = named_network(model, SHAPE, AbsoluteError(), Streams.from_seed(0))
    facts = replace(facts_of(level, SIZES, network.size, 30.0, curvature=12.0), task=network.task)
    algorithm = form_of(method, level)(facts, {"rounds": 30})
    plans = tuple(calibrate_plan(plan, 30.0) for plan in algorithm.plans())
    outcome, _ = run(Recipe(algorithm, network, plans, Streams.from_seed(0)), data=data)
    return network.task.estimate("r2", outcome.predict(0, data.x[300:]).numpy(), data.y[300:].numpy()).value


@pytest.mark.parametrize(
    ("method", "level", "model"),
    [
        ("fedavg", "none", "mlp"),
        ("fedavg", "record", "linear"),
        ("scaffold", "none", "linear"),
        ("pooled", "record", "linear"),
    ],
)
def test_methods_learn_a_new_task_unchanged(method, level, model):
    assert regress(method, level, model) > 0.8


@pytest.mark.parametrize("method", ["fedlap", "fedproto"])
def test_a_method_that_needs_classes_says_so(method):
    with pytest.raises(InputError, match="needs classes"):
        regress(method, "none", "mlp")


@pytest.mark.parametrize("task", [Classification(4), Regression()])
def test_the_closed_form_of_a_losss_gradient_is_autograds(task):
    outputs = torch.randn(2, 5, task.output_size, generator=torch.Generator().manual_seed(0))
    y = torch.arange(10).view(2, 5) % 4
    assert torch.allclose(task.loss_gradients(outputs, y), Task.loss_gradients(task, outputs, y), atol=1e-6)
