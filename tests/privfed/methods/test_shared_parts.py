"""FedGH, FedGen and FedMRL, against their protocols written out in plain torch."""

import copy
import inspect
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import privfed
from accounting.streams import Streams
from privfed.engine.holdings import Holding
from privfed.engine.messages import Head
from privfed.engine.simulation import run_stack
from privfed.errors import InputError
from privfed.methods.parts.generator import Generator
from privfed.methods.registry import METHODS
from privfed.models.networks.architectures import network_for
from tests.privfed.federations import CLASSES, SHAPE, holding, named, one_class_each, plain_recipe, records, run

NAMES = ["fedgh", "fedgen", "fedmrl"]
EACH = pytest.mark.parametrize("method", NAMES)
LEVELS = pytest.mark.parametrize("level", ["none", "record", "client"])
ONE_STEP = {"rounds": 1, "batch_size": 50, "local_epochs": 1, "learning_rate": 0.1}
PARTS = slice(10), slice(10, 60)


def stepped(parameters, loss, rate):
    parameters = list(parameters)
    gradients = torch.autograd.grad(loss, parameters)
    with torch.no_grad():
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter -= rate * gradient


def as_rows(layer):
    return torch.cat([layer.weight, layer.bias[:, None]], 1).detach()


def trained_clients(recipe):
    data, models = records(), [copy.deepcopy(recipe.network.module) for _ in PARTS]
    for model, part in zip(models, PARTS, strict=True):
        stepped(model.parameters(), functional.cross_entropy(model(data.x[part]), data.y[part]), 0.1)
    return models


def test_fedgh_trains_the_head_on_each_clients_own_class_means_and_predicts_with_it():
    recipe, data = plain_recipe("fedgh", sizes=(10, 50), server_epochs=2, server_rate=0.5, **ONE_STEP), records()
    outcome, seen = run(recipe)
    models, head = trained_clients(recipe), copy.deepcopy(recipe.network.module[-1])
    features = [model[:-1](data.x[part]).detach() for model, part in zip(models, PARTS, strict=True)]
    means = [own[data.y[part] == c].mean(0) for own, part in zip(features, PARTS, strict=True) for c in range(CLASSES)]
    for _ in range(2):
        stepped(head.parameters(), functional.cross_entropy(head(torch.stack(means)), torch.arange(6) % CLASSES), 0.5)
    assert torch.allclose(named(seen, "head")[-1].payload.vectors[0], as_rows(head), atol=1e-6)
    assert torch.allclose(outcome.predict(1, data.x), head(models[1][:-1](data.x)), atol=1e-5)


def test_fedgh_at_record_level_sends_every_class_and_learns_nothing_from_counts_within_the_noise():
    def heads(noise):
        _, seen = run(plain_recipe("fedgh", "record", rounds=1, local_steps=1, noise=noise), held=one_class_each())
        assert named(seen, "class means")[0].payload.vectors.shape == (3, CLASSES, 65)
        return [message.payload.vectors for message in named(seen, "head")]

    assert torch.equal(*heads(noise=100))
    assert not torch.equal(*heads(noise=1))


def test_the_generator_is_a_batch_normalised_mlp_whose_classes_follow_the_counts():
    generator, draws = Generator(CLASSES, noise=4, hidden=6, width=5), np.random.default_rng
    weights = generator.initial_weights(draws(0))
    weights += 0.1 * torch.randn(weights.shape, generator=torch.Generator().manual_seed(0))
    features, y = generator.sample(weights[None], torch.tensor([[30.0, 0, 10]]), 2000, draws(1))
    assert (y[0].bincount() / 2000).tolist() == pytest.approx([0.75, 0, 0.25], abs=0.03)
    first, scale, shift, last, bias = weights.split([7 * 6, 6, 6, 6 * 5, 5])
    inputs = torch.cat([torch.tensor(draws(1).random((2000, 5))[:, 1:]).float(), functional.one_hot(y[0])], 1)
    hidden = functional.batch_norm(inputs @ first.view(7, 6), None, None, scale, shift, training=True).relu()
    assert torch.allclose(features[0], hidden @ last.view(6, 5) + bias, atol=1e-4)


def test_fedgen_averages_heads_by_size_and_sends_the_generator_that_it_trained():
    recipe = plain_recipe("fedgen", sizes=(10, 50), generator_steps=20, **ONE_STEP | {"rounds": 2})
    _, seen = run(recipe)
    small, large = (as_rows(model[-1]) for model in trained_clients(recipe))
    head = named(seen, "head")[1].payload.vectors[0]
    assert torch.allclose(head, (10 * small + 50 * large) / 60, atol=1e-6)
    weights = named(seen, "generator")[1].payload.content[:1]
    features, y = Generator(CLASSES, 32, 64, 64).sample(weights, torch.ones(1, CLASSES), 200, np.random.default_rng(0))
    assert ((features @ head[:, :-1].T + head[:, -1]).argmax(2) == y).float().mean() > 0.95


def test_fedgens_generated_features_move_the_head_alone():
    def second_round(weight):
        outcome, seen = run(plain_recipe("fedgen", sizes=(10, 50), generated_weight=weight, **ONE_STEP | {"rounds": 2}))
        return outcome.weights[:, : -CLASSES * 65], named(seen, "head update")[1].payload.vectors

    (body, without), (same_body, once), (_, twice) = map(second_round, (0.0, 1.0, 2.0))
    assert torch.equal(body, same_body)
    assert (once - without).norm() > 1e-3
    assert torch.allclose(twice - once, once - without, atol=1e-6)


def test_fedmrl_trains_three_parts_on_both_heads_and_averages_the_shared_one_equally():
    recipe, data = plain_recipe("fedmrl", sizes=(10, 50), feature_width=8, shared_width=4, **ONE_STEP), records()
    outcome, seen = run(recipe)

    def heads(model, x):
        mixed = model.mix(torch.cat([model.shared[:-1](x), model.own[:-1](x)], 1))
        return model.own[-1](mixed), model.shared[-1](mixed[:, :4])

    models = [copy.deepcopy(outcome.networks[0].module) for _ in PARTS]
    for model, part in zip(models, PARTS, strict=True):
        loss = sum(functional.cross_entropy(logits, data.y[part]) for logits in heads(model, data.x[part]))
        stepped(model.parameters(), loss, 0.1)
    mean = sum(nn.utils.parameters_to_vector(model.shared.parameters()) for model in models) / 2
    assert torch.allclose(named(seen, "shared model")[-1].payload.weights[0], mean, atol=1e-6)
    assert named(seen, "shared update")[0].payload.delta.shape == (2, len(mean))
    nn.utils.vector_to_parameters(mean, models[0].shared.parameters())
    assert torch.allclose(outcome.predict(0, data.x), heads(models[0], data.x)[0], atol=1e-5)


@pytest.mark.parametrize("method", ["fedgh", "fedgen"])
def test_batch_norms_keep_each_clients_own_statistics(method):
    layers = nn.Flatten(), nn.Linear(16, 12), nn.BatchNorm1d(12), nn.ReLU(), nn.Linear(12, CLASSES)
    recipe = plain_recipe(method, sizes=(10, 50), feature_width=8, **ONE_STEP)
    outcome, _ = run(replace(recipe, network=network_for(nn.Sequential(*layers), recipe.network.task, SHAPE)))
    for weights, part in zip(outcome.weights, PARTS, strict=True):
        means = next(own for name, own in outcome.networks[0].unflatten(weights).items() if "running_mean" in name)
        assert torch.allclose(means, 0.1 * layers[1](records().x[part].flatten(1)).mean(0), atol=1e-6)


def test_a_head_goes_to_rows_and_back():
    layer = nn.Linear(5, CLASSES)
    flat = nn.utils.parameters_to_vector(layer.parameters())[None]
    assert torch.equal(Head.of(flat, CLASSES).vectors[0], as_rows(layer))
    assert torch.equal(Head.of(flat, CLASSES).flat(), flat)


def test_a_shared_model_that_is_wider_than_the_own_is_refused():
    with pytest.raises(InputError, match="shared_width: 65 is more than feature_width"):
        plain_recipe("fedmrl", shared_width=65)


@pytest.mark.sweep
@EACH
@LEVELS
def test_mixed_models_run_the_same_alone_and_in_a_stack(method, level, float64):
    mixed = {"architectures": ["mlp-wide", "convnet-small"], "feature_width": 8}
    recipe = plain_recipe(method, level, rounds=3, participation=0.7, local_epochs=2, **mixed)
    uneven = Holding(np.arange(100, 170), np.repeat([0, 1, 2], [2, 60, 8]), Streams.from_seed(5))
    holdings = [holding((40, 40, 40)), uneven]
    for held, stacked in zip(holdings, run_stack(recipe, records(), holdings), strict=True):
        (alone,) = run_stack(recipe, records(), [held])
        assert torch.allclose(alone.weights, stacked.weights, atol=1e-7)
        assert alone.bytes_sent == stacked.bytes_sent


@pytest.mark.sweep
@EACH
@LEVELS
def test_the_paper_preset_runs_and_clients_without_records_do_no_harm(method, level):
    share = 0.05 if level == "client" else 1.0
    recipe = plain_recipe(method, level, preset="paper", rounds=2, architectures=["cnn", "mlp"], participation=share)
    assert recipe.algorithm.settings.feature_width == 512
    for held in (replace(holding(), rows=np.arange(1), owners=np.array([1])), holding((40, 40, 40))):
        assert run(recipe, held=held)[0].weights.isfinite().all()


@pytest.mark.sweep
@EACH
@pytest.mark.parametrize("privacy", ["record", "client"])
def test_as_a_users_file_it_passes_its_audit(method, privacy, tmp_path):
    kind = METHODS[method]
    (tmp_path / "own.py").write_text(inspect.getsource(inspect.getmodule(kind)), encoding="utf-8")
    clients = 4 if privacy == "record" else 30
    own = f"{tmp_path}/own.py:{kind.__name__}"
    found = privfed.audit(method=own, privacy=privacy, epsilon=3, clients=clients, settings={"rounds": 2})
    assert found.verdict == "not refuted"
    assert 0.1 < found.figure("longest_probe") <= 1.0001


@pytest.mark.sweep
def test_pooled_noise_is_declined_with_a_reason_and_other_trusts_run():
    fields = {"epsilons": 8, "repeats": 1, "attacks": "classes", "audit": False, "references": False, "clients": 12}
    trusts = {"privacy": ["record", "client"], "trust": ["nobody", "aggregation"]}
    study = privfed.Study(methods=NAMES, settings={"rounds": 2}, **trusts, **fields)
    for cell in privfed.run(study, workers=1).cells:
        is_pooled = (cell.privacy, cell.trust) == ("record", "aggregation")
        assert (
            ("no sum over clients" in cell.reason) if is_pooled else (cell.status, cell.unread_messages) == ("ok", [])
        )


@pytest.mark.sweep
def test_attacks_read_every_upload_and_find_what_noise_then_hides():
    attacks = [
        "class-vectors",
        "shared-part",
        "analytic",
        "labels",
        "classes",
        "cosine",
        "class-tracing",
        "class-inversion",
    ]
    fields = {"repeats": 1, "audit": False, "references": False, "private_rows": 300, "shadows": 8}
    study = privfed.Study(
        methods=NAMES, privacy=["none", "record"], epsilons=0.5, attacks=attacks, partition="dirichlet", **fields
    )
    cells = {(cell.method, cell.privacy): cell for cell in privfed.run(study, workers=1).cells}
    assert [cell.unread_messages for cell in cells.values()] == [[]] * 6

    def of_server(method, privacy, name):
        return next(own for own in cells[method, privacy].attacks if (own.name, own.observer) == (name, "server"))

    for method, name in zip(NAMES, ("class-vectors", "class-vectors", "shared-part"), strict=True):
        assert of_server(method, "none", name).auc > 0.6 > of_server(method, "record", name).auc
    assert of_server("fedmrl", "none", "analytic").psnr > 60 > 20 > of_server("fedmrl", "record", "analytic").psnr
    assert of_server("fedgh", "none", "class-tracing").auc > 0.6 > of_server("fedgh", "record", "class-tracing").auc
    for method in ("fedgh", "fedgen"):
        plain, noisy = (of_server(method, privacy, "class-inversion").psnr for privacy in ("none", "record"))
        assert plain > noisy + 3
    assert of_server("fedmrl", "none", "labels").label_accuracy == 1
    assert of_server("fedgen", "none", "classes from label histogram").share_error < 1e-6
    assert any(own.name == "cosine" and "whole model" in own.reason for own in cells["fedmrl", "none"].skipped_attacks)


@pytest.mark.sweep
@EACH
def test_on_digits_at_record_level_it_reaches_60_percent_and_is_released(method, tmp_path):
    fields = {"methods": method, "privacy": "record", "epsilons": 8, "repeats": 1}
    (cell,) = privfed.run(privfed.Study(attacks="none", audit=False, references=False, **fields), workers=1).cells
    assert cell.accuracy > 0.6
    settings = {"rounds": 1, "architectures": ["mlp", "convnet-small"]}
    privfed.train(privfed.Study(clients=2, settings=settings, **fields), tmp_path)
    assert privfed.load_model(tmp_path, client=2).predict_proba(np.zeros((2, 1, 8, 8))).shape == (2, 10)
