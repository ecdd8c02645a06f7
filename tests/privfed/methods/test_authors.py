"""Our methods against the outputs of their authors' own code, in float64 on random inputs.

The arrays came from FedLAP-DP 21a3564 (with Opacus 0.15.0's clipping and no noise at record level), DESA efccf9b,
FedL2G 4db2d14 and HtFLlib e959261. Batches hold all of a client's records, so sampling has no effect.
"""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.utils import vector_to_parameters

from accounting.streams import Streams
from privfed.engine.channel import Observer
from privfed.engine.facts import PublicFacts
from privfed.engine.holdings import Holding, Records
from privfed.engine.privacy import PRIVACY
from privfed.engine.recipe import Recipe
from privfed.engine.simulation import run_stack
from privfed.methods.desa import losses
from privfed.methods.registry import find_method
from privfed.models.catalogue import convnet, mlp
from privfed.models.networks.architectures import network_for
from privfed.models.networks.network import Network
from privfed.tasks import Classification
from tests.privfed.federations import named

pytestmark = pytest.mark.usefixtures("float64")
CLASSES = 4


def load(name):
    with np.load(Path(__file__).with_name("authors") / f"{name}.npz") as file:
        arrays = {key: torch.from_numpy(file[key]) for key in file if key != "settings"}
        return arrays, json.loads(str(file["settings"]))


def replay(method, case, settings, level="none"):
    shape, owners = tuple(case["x"].shape[1:]), case["owners"].numpy()
    module = convnet(shape, CLASSES, width=4, blocks=2) if len(shape) == 3 else mlp(shape, CLASSES, width=8)
    vector_to_parameters(case["initial_weights"].clone(), module.parameters())
    network = network_for(module, Classification(CLASSES))
    sizes = tuple(np.bincount(owners).tolist())
    facts = PublicFacts(PRIVACY[level], 8.0, 1e-5, sizes, network.task, shape, network.size, 2.0)
    algorithm = find_method(method, level)(facts, settings)
    plans = () if level == "none" else tuple(plan.scaled(1e-22) for plan in algorithm.plans())
    recipe, seen = Recipe(algorithm, network, plans, Streams.from_seed(0)), []
    holding = Holding(np.arange(len(owners)), owners, Streams.from_seed(0))
    (outcome,) = run_stack(recipe, Records(case["x"], case["y"]), [holding], [(Observer("server"), seen.append)])
    return outcome.weights, seen


def error(found, expected, start):
    """Relative to the distance moved from the start."""
    return float((found - expected).norm() / (expected - start).norm())


@pytest.mark.parametrize(("name", "level", "tolerance"), [("plain", "none", 1e-9), ("record", "record", 1e-5)])
def test_fedlap(name, level, tolerance, monkeypatch):
    case, settings = load(f"fedlap_{name}")
    for form in ("algorithm", "private"):
        monkeypatch.setattr(f"privfed.methods.fedlap.{form}.starting_noise", lambda *_: case["starting_noise"].clone())
    weights, seen = replay("fedlap", case, settings, level)
    sets = torch.stack([messages.payload.values for messages in named(seen, "synthetic set")])
    torch.testing.assert_close(sets, case["expected_sets"], rtol=0, atol=tolerance)
    assert error(weights[0], case["expected_weights"], case["initial_weights"]) < tolerance


def test_desa(monkeypatch):
    case, settings = load("desa")
    networks = iter(case["random_networks"][:, None])
    monkeypatch.setattr("privfed.methods.desa.draws.starting_noise", lambda *_: case["starting_noise"].clone())
    monkeypatch.setattr(Network, "random_weights", lambda *_: next(networks))
    weights, seen = replay("desa", case, settings | {"shared_draws": True})  # the case has one draw for all clients
    anchors = named(seen, "synthetic set")[0].payload.values.mean(0)
    assert error(anchors, case["expected_anchors"], case["starting_noise"].flatten(0, 1)) < 1e-9
    assert error(weights, case["expected_weights"], case["initial_weights"]) < 1e-9


def test_desa_losses():
    case, settings = load("desa_losses")
    one = {key: value[None] for key, value in case.items()}
    taught = losses.distillation_loss(one["logits"], one["y"], one["teacher"], settings["temperature"])
    mask = torch.ones_like(one["y"], dtype=torch.bool)
    contrast = losses.contrastive_loss(one["features"], one["y"], mask, one["anchor_features"], one["anchor_labels"])
    torch.testing.assert_close((taught, contrast), (one["expected_kd"], one["expected_reg"]), rtol=1e-12, atol=0)


@pytest.mark.parametrize("form", ["feature", "logit"])
def test_fedl2g(form):
    case, settings = load(f"fedl2g_{form}")
    weights, seen = replay("fedl2g", case, settings)
    gradients = torch.zeros_like(case["expected_gradients"])
    for messages in named(seen, "guidance gradient"):
        gradients[messages.round, messages.senders[:, None], messages.payload.labels.long()] = messages.payload.vectors
    assert torch.equal(named(seen, "guiding vectors")[0].payload.values[0], case["initial_guides"])
    assert error(gradients, case["expected_gradients"], 0) < 1e-9
    assert error(weights, case["expected_weights"], case["initial_weights"]) < 1e-9


def test_fedproto():
    case, settings = load("fedproto")
    weights, _ = replay("fedproto", case, settings)
    assert error(weights, case["expected_weights"], case["initial_weights"]) < 1e-9
