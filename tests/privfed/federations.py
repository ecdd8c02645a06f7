"""Small federations for tests of the engine and the methods."""

import numpy as np
import torch

from accounting import calibrate_plan
from accounting.streams import Streams
from privfed.engine.architectures import network_for
from privfed.engine.channel import Observer
from privfed.engine.facts import PublicFacts
from privfed.engine.recipe import Holding, Recipe, Records
from privfed.engine.simulation import run_stack
from privfed.methods.registry import METHODS
from privfed.models.building import build_model

SHAPE, CLASSES = (1, 4, 4), 3


def records(count=400, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(CLASSES, (count,), generator=generator)
    return Records(
        torch.randn(count, *SHAPE, generator=generator) + torch.eye(16)[y].view(-1, *SHAPE) * 3,
        y,
        np.arange(count - 60, count),
    )


def recipe(method="fedavg", level="none", sizes=(20, 20, 20), model="mlp", epsilon=3.0, **settings):
    network = network_for(build_model(model, SHAPE, CLASSES, seed=0))
    facts = PublicFacts(level, epsilon, 1e-5, tuple(sizes), CLASSES, SHAPE, network.size, curvature=4.0)
    algorithm = METHODS.get(method, method)(facts, {"rounds": 3, "local_steps": 2, **settings})
    plans = () if level == "none" else tuple(calibrate_plan(plan, epsilon) for plan in algorithm.plans())
    return Recipe(algorithm, network, plans, Streams.from_seed(0))


def holding(sizes=(20, 20, 20), seed=0, tapes=()):
    return Holding(np.arange(sum(sizes)), np.repeat(np.arange(len(sizes)), sizes), Streams.from_seed(seed), tapes)


def run(recipe, observer="server", data=None, held=None):
    """The outcome of one federation, and the messages that the observer saw."""
    seen = []
    held = held or holding(recipe.algorithm.facts.sizes)
    (outcome,) = run_stack(recipe, data or records(), [held], [(Observer(observer), seen.append)])
    return outcome, seen
