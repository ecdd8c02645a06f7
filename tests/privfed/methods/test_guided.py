import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import privfed
from accounting import Tape, compose
from accounting.streams import Streams
from privfed.engine.channel import Observer
from privfed.engine.holdings import Holding, Intervention
from privfed.engine.simulation import run_stack
from tests.privfed.federations import holding, named, one_class_each, plain_recipe, records, run, taped

GUIDANCE = "guidance gradient"
ONE_STEP = {"rounds": 1, "warmup_rounds": 1, "quiz_size": 4, "batch_size": 8, "feature_width": 5}


def alone(**settings):
    """One client, whose study set is one batch."""
    return plain_recipe("fedl2g", sizes=(12,), **{**ONE_STEP, **settings})


def quiz_loss(recipe, guides):
    """The quiz loss after the trial step, written out directly."""
    network, method, data = recipe.network, recipe.algorithm, records()
    weights = network.initial_weights[None].clone().requires_grad_()
    outputs = network.forward(weights, data.x[None, 4:12])
    loss = functional.cross_entropy(outputs.logits[0], data.y[4:12]) + functional.mse_loss(
        method.guided(outputs)[0], guides[data.y[4:12]]
    )
    trial = weights - method.settings.learning_rate * torch.autograd.grad(loss, weights, create_graph=True)[0]
    return functional.cross_entropy(network.forward(trial, data.x[None, :4]).logits[0], data.y[:4])


@pytest.mark.parametrize("form", ["feature", "logit"])
@pytest.mark.parametrize("model", ["mlp", "convnet-small"])
def test_the_upload_is_the_gradient_of_the_quiz_loss(form, model, float64):
    recipe = alone(form=form, model=model, server_rate=1.0)
    _, seen = run(recipe)
    guides, stepped = (message.payload.values[0] for message in named(seen, "guiding vectors"))
    rows = named(seen, GUIDANCE)[0].payload.rows(0)
    expected = torch.autograd.grad(quiz_loss(recipe, guides.requires_grad_()), guides)[0]
    assert rows.labels.tolist() == records().y[4:12].unique().tolist()
    assert torch.allclose(rows.vectors, expected[rows.labels.long()], rtol=1e-9, atol=1e-14)
    nudge = 1e-5 * torch.randn(guides.shape, generator=torch.Generator().manual_seed(0))
    difference = quiz_loss(recipe, guides + nudge) - quiz_loss(recipe, guides - nudge)
    assert difference.item() == pytest.approx(2 * (expected * nudge).sum().item(), rel=1e-5)
    assert quiz_loss(recipe, stepped) < quiz_loss(recipe, guides)


def with_other_quiz():
    data = records()
    return replace(data, x=data.x.index_fill(0, torch.tensor([1]), 2.0), y=data.y.index_fill(0, torch.tensor([1]), 0))


def test_a_quiz_record_changes_the_values_and_not_the_keys_and_is_never_trained_on():
    recipe = alone(server_rate=0.0, rounds=3, batch_size=2)
    (first, ours), (second, theirs) = run(recipe), run(recipe, data=with_other_quiz())
    for one, other in zip(named(ours, GUIDANCE), named(theirs, GUIDANCE), strict=True):
        assert one.payload.values.shape[1] <= 2
        assert torch.equal(one.payload.labels, other.payload.labels)
        assert not torch.equal(one.payload.values, other.payload.values)
    assert torch.equal(first.weights, second.weights)


def test_warm_up_moves_the_guides_and_no_weight():
    recipe, seen = alone(warmup_rounds=3), []
    (outcome,) = run_stack(
        recipe, records(), [holding((12,))], [(Observer("server"), seen.append)], Intervention(rounds=3)
    )
    first, *_, last = named(seen, "guiding vectors")
    assert not torch.equal(first.payload.values, last.payload.values)
    assert torch.equal(outcome.weights[0], recipe.network.initial_weights)


def test_a_row_is_averaged_over_those_who_sent_it():
    _, seen = run(plain_recipe("fedl2g", server_rate=1.0, **ONE_STEP), held=one_class_each())
    before, after = (message.payload.values[0] for message in named(seen, "guiding vectors"))
    assert torch.allclose(before - after, named(seen, GUIDANCE)[0].payload.vectors[:, 0], atol=1e-6)


def test_sound_uploads_are_dense_and_warm_up_is_charged():
    recipe = plain_recipe("fedl2g", "record", architectures=["mlp", "convnet-small", "linear"], **ONE_STEP)
    _, outcome, seen = taped(recipe, one_class_each())
    assert all(m.payload.values.shape == (3, 3, 5) and m.payload.values.all() for m in named(seen, GUIDANCE))
    assert outcome.ledgers[0].events == recipe.plans[0].events
    longer = plain_recipe("fedl2g", "record", **{**ONE_STEP, "warmup_rounds": 5}).plans[0]
    same_noise = (short.event(long.samples) for short, long in zip(recipe.plans[0].stages, longer.stages, strict=True))
    assert compose(same_noise).rdp > 8.5


def test_at_record_level_a_record_serves_the_quiz_or_the_study_and_never_both():
    tapes, *_ = taped(
        plain_recipe("fedl2g", "record", sample_rate=1.0, **{**ONE_STEP, "quiz_size": 10}), contributions=True
    )
    used = {
        name: torch.stack([e.contributions.any(1) for e in tapes[0].entries if e.name == name])
        for name in ("quiz gradient", "gradient")
    }
    assert 3 < used["quiz gradient"][0].sum() < 20
    assert (used["gradient"] != used["quiz gradient"][0]).all()


@pytest.mark.parametrize("method", ["fedproto", "feddistill"])
def test_global_vectors_are_unweighted_means_of_the_clients_class_means(method):
    recipe, data = (
        plain_recipe(method, sizes=(10, 50), rounds=2, batch_size=50, local_epochs=1, feature_width=8),
        records(),
    )
    _, seen = run(recipe)
    outputs = recipe.algorithm.guided(recipe.network.forward(recipe.network.initial_weights[None], data.x[None]))[0]
    means = [[outputs[part][data.y[part] == c].mean(0) for part in (slice(10), slice(10, 60))] for c in range(3)]
    assert torch.allclose(
        named(seen, "class vectors")[1].payload.values[0, :, :-1],
        torch.stack([sum(pair) / 2 for pair in means]),
        atol=1e-6,
    )


def test_fedproto_predicts_the_nearest_prototype():
    recipe = plain_recipe("fedproto", rounds=2, feature_width=8, architectures=["mlp", "convnet-small"])
    (outcome, seen), x = run(recipe), records(seed=2).x
    prototypes = named(seen, "class vectors")[-1].payload.values[0, :, :-1]
    for client, network in enumerate(outcome.networks):
        features = recipe.algorithm.guided(network.forward(outcome.weights[client, None, : network.size], x[None]))[0]
        assert torch.equal(outcome.predict(client, x).argmax(1), torch.cdist(features, prototypes).argmin(1))


@pytest.mark.parametrize("method", ["fedproto", "feddistill"])
def test_a_record_of_a_new_class_changes_no_shape_and_moves_the_matrix_by_at_most_root_two(method):
    recipe, held = plain_recipe(method, "record", rounds=1, sample_rate=1.0, output_clip=0.1), one_class_each()
    tapes, _, seen = taped(recipe, held)
    stranger = np.flatnonzero(records().y.numpy() == 2)[-1]
    more = Holding(
        np.r_[held.rows, stranger], np.r_[held.owners, 0], Streams.from_seed(0), tuple(map(Tape.replay, tapes))
    )
    _, again = run(recipe, held=more)
    assert [m.payload.values.shape for m in seen] == [m.payload.values.shape for m in again]
    moved = more.tapes[0].entries[-1].before_noise - tapes[0].entries[-1].before_noise
    assert moved.norm().item() == pytest.approx(math.sqrt(2), rel=1e-4)


def test_the_published_variant_is_refuted_for_its_row_keys_and_its_missing_clip():
    found = privfed.audit(method="fedl2g", variant="published", privacy="record", epsilon=8, settings={"rounds": 2})
    flow, sensitivity = found.checks[1:3]
    assert flow.findings[0].subject == sensitivity.findings[0].subject == GUIDANCE
    assert "sampled and clipped by the mechanism" in found.checks[4].summary
    assert "changes shape" in flow.findings[0].text
