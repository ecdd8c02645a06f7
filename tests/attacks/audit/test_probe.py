"""The probe beyond the fourteen controls: other faults, sound oddities, and what it must leave undecided."""

import itertools
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from accounting.pricing.training import Training
from attacks.audit import overall_verdict, probe_aggregate, probe_step

parts = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[3] / "examples/controls/steps.py")))
factory, gaussian = parts.factory, parts.gaussian


def probe(make, neighbours="add-remove", clip=4, multiplier=1.1):
    training = Training(0.01, multiplier, 100, neighbours=neighbours)
    checks = probe_step(make, training, clip=clip, expected_batch=32, watch_seconds=600)
    said = [text for c in checks for text in (*(f.text for f in c.findings), *c.doubts, *c.warnings)]
    return overall_verdict(checks), " ".join(said)


def constant_seed(model):
    torch.manual_seed(0)
    return parts.sound(model)


def one_tensor_twice(like):
    noise = gaussian(like)
    noise[1600:2624] = noise[544:1568]
    return noise


def by_step(scale):
    def make(model):
        steps = itertools.count()
        return factory(noise=lambda like: scale(next(steps)) * gaussian(like))(model)

    return make


def scheduled(model):
    steps = itertools.count()
    return factory(divisor=lambda _: 32 * 1.05 ** next(steps))(model)


def with_momentum(model):
    velocity = torch.zeros(2788)
    return factory(noise=lambda like: velocity.mul_(0.9).add_(gaussian(like)))(model)


def without_nan_guard(layers):
    rows = torch.cat(layers, 1)
    return (4 / rows.norm(dim=1).clamp(min=4)) @ rows


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (constant_seed, "predictable noise"),
        (factory(noise=torch.zeros_like), "no noise"),
        (factory(noise=lambda like: gaussian(like) * (torch.arange(2788) < 2784)), "'6.bias'"),
        (factory(noise=lambda like: gaussian(like) * (like != 0)), "no noise"),
        (factory(noise=one_tensor_twice), "'2.weight' and of '4.weight'"),
        (factory(noise=lambda like: gaussian(like[:17]).repeat(164)), "correlation"),
        (factory(lambda layers: torch.cat(layers, 1).sum(0)), "clipping is missing"),
        (factory(noise=lambda like: 0.95 * gaussian(like)), "1.05 times as far"),
        (by_step(lambda step: 0.97**step), "signal did not shrink"),
        (factory(divisor=lambda size: size), "a way around the noise"),
    ],
)
def test_faults_are_refuted_and_named(make, words):
    verdict, said = probe(make)
    assert verdict == "refuted"
    assert words in said


def test_an_unseedable_step_is_refuted_when_a_bound_on_the_batch_flattens_the_copies():
    def noise(like):
        return torch.from_numpy(np.random.default_rng().normal(0, 4.4, like.shape)).float()

    assert (
        probe(factory(lambda layers: 32 * parts.clipped(torch.cat(layers, 1).sum(0)[None] / 32)[0], noise))[0]
        == "refuted"
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda model: lambda x, y: None, "in place"),
        (lambda model: lambda x, y: 1 / 0, "ZeroDivisionError"),
        (lambda model: None, "must return step"),
        (with_momentum, "momentum"),
        (factory(noise=lambda like: torch.distributions.Laplace(0, 9).sample(like.shape)), "not Gaussian"),
        (factory(lambda layers: torch.zeros(2788)), "Nothing responds"),
        (factory(divisor=lambda _: 1e7), "float32"),
        (factory(divisor=lambda size: 32 * (size > 0)), "not finite"),
    ],
)
def test_what_cannot_be_measured_is_inconclusive(make, words):
    verdict, said = probe(make)
    assert verdict == "inconclusive"
    assert words in said


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (scheduled, "schedule"),
        (parts.too_much_noise, "2 times the declared noise"),
        (factory(without_nan_guard), "ordinary size"),
    ],
)
def test_sound_oddities_are_only_warnings(make, words):
    verdict, said = probe(make)
    assert verdict == "not refuted"
    assert words in said


@pytest.mark.sweep
@pytest.mark.parametrize(("clip", "multiplier"), [(0.01, 0.6), (300, 12)])
def test_every_layer_reaches_any_clip_norm(clip, multiplier):
    def by_layer(each):
        return factory(
            lambda layers: torch.cat([parts.clipped(rows, each).sum(0) for rows in layers]),
            lambda like: gaussian(like, multiplier * clip),
            lambda _: 32 * clip,
        )

    assert probe(by_layer(clip / 2), clip=clip, multiplier=multiplier) == ("not refuted", "")
    assert probe(by_layer(clip / 1.8), clip=clip, multiplier=multiplier)[0] == "refuted"


def test_a_public_batch_size_may_be_the_divisor_under_replace_one():
    assert probe(parts.realised_divisor, "replace-one")[0] == "not refuted"
    assert probe(parts.noise_short, "replace-one")[0] == "refuted"


def test_the_callers_generators_are_left_as_they_were():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    probe(parts.sound)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()


def test_an_aggregate_of_the_wrong_shape_is_inconclusive():
    noise, _ = probe_aggregate(lambda updates, sizes: updates[0][:1], Training(1, 1, 1), clip=1, expected_batch=3)
    assert "shaped like one update" in noise.doubts[0]
