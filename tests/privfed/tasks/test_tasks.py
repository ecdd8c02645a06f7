"""A new loss needs one file: here, least squares."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch

from accounting import calibrate_plan
from accounting.streams import Streams
from privfed import InputError
from privfed.engine.recipe import Recipe
from privfed.models.networks.architectures import named_network
from privfed.tasks import Classification, Task
from tests.privfed.federations import SHAPE, facts_of, form_of, records, run

SIZES = (100, 100, 100)


@dataclass(frozen=True)
class LeastSquares(Task):
    output_size = 1

    def losses(self, outputs, y):
        return (outputs[..., 0] - y).square() / 2

    def record_scores(self, outputs, y):
        return -self.losses(outputs, y).numpy()

    def metrics(self, outputs, y):
        return {"r2": float(1 - 2 * self.losses(outputs, y).mean() / y.var())}

    def margins(self, outputs, y):
        return -np.log(1e-9 - self.record_scores(outputs, y))

    def likelihoods(self, outputs, y):
        return np.exp(self.record_scores(outputs, y))

    def strata(self, y):
        return np.digitize(y, np.quantile(y, [0.25, 0.5, 0.75]))


def regress(method, level, model):
    data = records()
    data = replace(data, y=data.x[:, 0, 1, 1] - data.x[:, 0, 2, 2])
    network = named_network(model, SHAPE, LeastSquares(), Streams.from_seed(0))
    facts = replace(facts_of(level, SIZES, network.size, 30.0, curvature=12.0), task=network.task)
    algorithm = form_of(method, level)(facts, {"rounds": 30})
    plans = tuple(calibrate_plan(plan, 30.0) for plan in algorithm.plans())
    outcome, _ = run(Recipe(algorithm, network, plans, Streams.from_seed(0)), data=data)
    return network.task.metrics(outcome.predict(0, data.x[300:]), data.y[300:])["r2"]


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


def test_the_closed_form_of_cross_entropys_gradient_is_autograds():
    task, outputs = Classification(4), torch.randn(2, 5, 4, generator=torch.Generator().manual_seed(0))
    y = torch.arange(10).view(2, 5) % 4
    assert torch.allclose(task.loss_gradients(outputs, y), Task.loss_gradients(task, outputs, y), atol=1e-6)
