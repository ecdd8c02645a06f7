"""Small federations for tests of the engine and the methods."""

from dataclasses import replace

import numpy as np
import torch

from accounting import Tape, calibrate_plan
from accounting.streams import Streams
from privfed.engine.channel import Observer
from privfed.engine.facts import PublicFacts
from privfed.engine.holdings import Holding, Records
from privfed.engine.privacy import PRIVACY
from privfed.engine.recipe import Recipe
from privfed.engine.simulation import run_stack
from privfed.methods.registry import find_method
from privfed.models.building import build_model
from privfed.models.networks.architectures import network_for
from privfed.tasks import Classification

SHAPE, CLASSES = (1, 4, 4), 3


def records(count=400, seed=0):
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(CLASSES, (count,), generator=generator)
    return Records(
        torch.randn(count, *SHAPE, generator=generator) + torch.eye(16)[y].view(-1, *SHAPE) * 3,
        y,
        np.arange(count - 60, count),
    )


def network_of(module):
    return network_for(module, Classification(CLASSES))


def facts_of(level, sizes, parameters, epsilon=3.0, curvature=4.0):
    return PublicFacts(
        PRIVACY[level], epsilon, 1e-5, tuple(sizes), Classification(CLASSES), SHAPE, parameters, curvature
    )


def form_of(method, level, variant="sound"):
    return find_method(method, level, variant) if isinstance(method, str) else method


def recipe(method="fedavg", level="none", sizes=(20, 20, 20), model="mlp", epsilon=3.0, **settings):
    network = network_of(build_model(model, SHAPE, CLASSES, seed=0))
    facts = facts_of(level, sizes, network.size, epsilon)
    algorithm = form_of(method, level)(facts, {"rounds": 3, "local_steps": 2, **settings})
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


def plain_recipe(method, level="none", sizes=(40, 40, 40), model="mlp", variant="sound", noise=None, **settings):
    """With a method's own defaults. `noise` replaces calibration by that factor on the planned multipliers."""
    network = network_of(build_model(model, SHAPE, CLASSES, seed=0))
    facts = facts_of(level, sizes, network.size, epsilon=8.0, curvature=2.0)
    algorithm = form_of(method, level, variant)(facts, settings, variant)
    plans = () if level == "none" else algorithm.plans()
    scaled = (calibrate_plan(plan, 8.0) if noise is None else plan.scaled(noise) for plan in plans)
    return Recipe(algorithm, network, tuple(scaled), Streams.from_seed(0))


def one_class_each(size=40):
    """Three clients, each with records of one class."""
    y = records().y[:300].numpy()
    rows = np.concatenate([np.flatnonzero(y == label)[:size] for label in range(CLASSES)])
    return Holding(rows, y[rows], Streams.from_seed(0))


def taped(recipe, held=None, data=None, **options):
    """The tapes, outcome and transcript of one federation."""
    tapes = tuple(Tape(**options) for _ in recipe.plans)
    held = replace(held or holding(recipe.algorithm.facts.sizes), tapes=tapes)
    return tapes, *run(recipe, data=data, held=held)


def named(messages, name):
    return [message for message in messages if message.name == name]


def accuracy(outcome):
    fresh = records(600, seed=1)
    models = range(len(outcome.weights))
    return np.mean([float((outcome.predict(model, fresh.x).argmax(1) == fresh.y).float().mean()) for model in models])
