"""Each kind of fault in a step or an aggregation, beside sound code that looks like it."""

from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from accounting.pricing.training import Training
from attacks.audit import overall_verdict, probe_aggregate, probe_step
from attacks.audit.probe.models import OWN, ProbeModel
from attacks.audit.probe.subject import Code
from tests.attacks.audit import trainers as t
from tests.attacks.audit.trainers import NOISE, aggregate, clipped, hidden, step


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def probe(code, prober=probe_step, steps=40, rate=0.05, epsilon=None, options=None, **declared):
    training = Training(rate, NOISE, steps, **declared)
    checks = prober(code, training, clip=1, expected_batch=t.BATCH, epsilon=epsilon, seconds=200, **(options or {}))
    said = [text for c in checks for text in (*(f.text for f in c.findings), *c.doubts, *c.warnings, *c.limits)]
    return overall_verdict(checks), " ".join(said), checks


def afresh(combine):
    """As from a file, which is imported again for each fresh start."""
    return Code(aggregate(partial(combine, state={})), reload=lambda: afresh(combine))


def raw_sum(rows):
    return rows.nan_to_num(0, 0, 0).sum(0)


def unguarded_sum(rows, y, state):
    return (rows / rows.norm(dim=1, keepdim=True).clamp(min=1)).sum(0)


def laplace(size):
    return torch.distributions.Laplace(0.0, 1.0).sample((size,))


def l1_sum(rows, y, state):
    return clipped(rows, order=1).sum(0)


def momentum(parameters):
    return torch.optim.SGD(parameters, 0.1, momentum=0.9)


def shortened(noisy, rows, state):
    return noisy / noisy.norm().clamp(min=1)


def replayed_every(period):
    def total(rows, y, state):
        seed = state.setdefault("seed", int(torch.randint(2**30, ()))) + state["t"] % period
        torch.manual_seed(seed)
        np.random.seed(seed)
        return clipped(rows).sum(0)

    return total


SUMS = {
    "carried over": (t.carried(0.5), "and the next"),
    "carried with a change of sign": (t.carried(-0.6), "and the next"),
    "used twice": (t.used_twice, "and the next"),
    "a late dip": (t.with_share(lambda n: 0.7 if n == 33 else 1), "Step 34 "),
    "a growing clip norm": (lambda rows, y, state: clipped(rows, 1 + (state["t"] > 25)).sum(0), "in every step"),
    "a weight on the last label": (lambda rows, y, _: (clipped(rows) * (1 + (y[:, None] == 3))).sum(0), "label 3"),
    "the first record twice": (lambda rows, y, _: clipped(rows).sum(0) + clipped(rows[:1]).sum(0), "2 times"),
    "a batch cut to size": (lambda rows, y, _: clipped(rows[: 2 * t.BATCH]).sum(0), "16 others"),
    "a late clip": (
        lambda rows, y, _: torch.where(rows.norm(dim=1)[:, None] < 1.4, rows, clipped(rows)).sum(0),
        "1.04 clip norms",
    ),
    "a clip norm from the median": (t.clipped_to_median, "with short gradients"),
    "noise that comes round again": (replayed_every(20), "same noise"),
}


@pytest.mark.parametrize("noise", [t.watched, slow(hidden)])
@pytest.mark.parametrize("name", SUMS)
def test_faults_before_the_noise_are_refuted(name, noise):
    total, words = SUMS[name]
    verdict, said, _ = probe(step(total, noise, t.adam if noise is t.watched else None))
    assert verdict == "refuted"
    assert words in said or noise is hidden


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (step(after=lambda noisy, rows, state: t.adam(noisy, rows, state, raw_sum(rows))), "around the noise"),
        (step(after=lambda noisy, rows, state: t.top_tenth(noisy, rows, state, raw_sum(rows))), "around the noise"),
        (step(after=lambda noisy, rows, state: noisy + (state["t"] > 20) * 1e-3 * raw_sum(rows)), "In step 22"),
        (step(noise=lambda size: torch.randn(size, dtype=torch.bfloat16).float()), "less precision"),
        (step(noise=lambda size: hidden(size).half().float()), "less precision"),
        (step(noise=lambda size: torch.randn(size).clamp(-2.5, 2.5)), "refuted"),
        (step(noise=lambda size: (torch.rand(size) - 0.5) * 12**0.5), "bounded"),
        (step(noise=lambda size: 0.93 * t.from_the_system(size)), "times as far"),
        slow(step(noise=lambda size: 0.9 * hidden(size), optimiser=torch.optim.Adam), "times as far"),
        (step(noise=lambda size: 0.9 * t.watched(size), per_record=t.jittered), "times as far"),
        (t.empty_batch(t.only_noise(0.8)), "gives away"),
        (t.by_workers(0.9), "times as far"),
        slow(step(noise=lambda size: 0.9 * t.unseedable(size)), "copies"),
        slow(step(t.carried(0.7), t.unseedable), "times as far"),
        slow(step(noise=hidden, after=lambda noisy, rows, s: t.top_tenth(noisy, rows, s, raw_sum(rows))), "gives away"),
    ],
)
def test_faults_in_and_after_the_noise_are_refuted(make, words):
    verdict, said, _ = probe(make)
    assert verdict == "refuted"
    assert words in f"{verdict} {said}"


@pytest.mark.parametrize(
    ("make", "place"),
    [
        (step(t.carried(0.5, own=0.5), after=t.adam), "added"),
        slow(step(after=t.rounded_at_random, per_record=t.jittered), "added"),
        slow(t.empty_batch(t.only_noise(1)), "added"),
        (step(noise=hidden, after=lambda noisy, rows, state: noisy * 0.9 ** state["t"]), "outputs"),
        slow(step(after=t.top_tenth), "added"),
        slow(step(after=shortened), "added"),
        slow(step(after=lambda noisy, rows, state: noisy.sign()), "added"),
        slow(step(t.with_share(lambda n: 1 + 1 / (1 + n))), "added"),
        slow(step(noise=lambda size: sum(torch.randn(size) for _ in range(4)) / 2), "added"),
        slow(step(noise=lambda size: torch.from_numpy(t.secret_rng().standard_normal(size)).float()), "added"),
        slow(step(lambda rows, y, _: clipped(rows)[torch.rand(len(rows)) < 0.9].sum(0)), "added"),
        slow(step(lambda rows, y, _: clipped(rows * (torch.rand(2788) < 0.5)).sum(0)), "added"),
        slow(step(noise=hidden, optimiser=momentum), "optimiser"),
        slow(
            step(noise=hidden, optimiser=lambda own: torch.optim.Adagrad(own, initial_accumulator_value=1)), "optimiser"
        ),
        slow(step(noise=t.from_the_system, optimiser=torch.optim.Adam), "optimiser"),
        slow(step(noise=hidden, per_record=t.jittered), "outputs"),
        slow(step(noise=t.unseedable), "outputs"),
        slow(t.noise_first, "outputs"),
        slow(t.by_workers(), "shares"),
    ],
)
def test_sound_steps_pass(make, place):
    verdict, said, checks = probe(make)
    assert verdict == "not refuted", said
    assert place in checks[0].evidence["measured"]


@pytest.mark.parametrize("after", [t.top_tenth, shortened, t.adam, slow(lambda noisy, rows, state: noisy.sign())])
def test_what_follows_unwatched_noise_is_never_taken_for_a_fault(after):
    assert probe(step(noise=hidden, after=after))[0] == "inconclusive"


def test_shares_count_as_one_noise_only_if_nothing_but_their_sum_is_used():
    assert probe(t.by_workers(combine=lambda shares: sum(shares) + shares[0]))[0] == "inconclusive"


@pytest.mark.parametrize(
    ("make", "model"),
    [
        (step(t.unclipped(nn.Conv2d), per_record=t.gradients), "convolutions"),
        slow(step(t.unclipped(nn.Embedding), per_record=t.gradients), "embedding"),
        slow(step(t.unclipped(nn.LayerNorm), per_record=t.gradients), "LayerNorm"),
        slow(step(t.unclipped(nn.GroupNorm), per_record=t.gradients), "GroupNorm"),
        slow(t.norms_by_position, "sequences"),
    ],
)
def test_a_fault_of_one_kind_of_layer_is_found_on_its_model(make, model):
    verdict, said, _ = probe(make, steps=400, options={"watch_seconds": 0})
    assert verdict == "refuted"
    assert model in said


def test_a_rejected_model_or_empty_batch_is_skipped_and_listed():
    verdict, said, checks = probe(t.empty_batch(lambda model: 1 / 0))
    assert verdict == "not refuted"
    assert "ZeroDivisionError: division by zero (test_probe_kinds.py, line" in said
    assert said.count("NotImplementedError: only linear layers (trainers.py, line") == 5
    assert checks[1].evidence["models"] == ["the dense model"]


def test_the_buffers_of_the_users_model_count_as_output():
    class Centring(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.zeros(5))

        def forward(self, x):
            return x

    def per_record(model, x, y):
        model[0].mean += 0.01 * x.sum(0)
        return t.dense_gradients(model[1:], x, y)

    model = ProbeModel(OWN, nn.Sequential(Centring(), nn.Linear(5, 40), nn.Tanh(), nn.Linear(40, 3)), (5,), 3)
    verdict, said, _ = probe(step(per_record=per_record), options={"model": model})
    assert verdict == "refuted"
    assert "'0.mean'" in said


@pytest.mark.parametrize(("max_norm", "verdict"), [(1, "refuted"), slow(None, "not refuted")])
def test_weights_that_a_forward_pass_changes_count_as_output(max_norm, verdict):
    def per_record(model, x, y):
        model(x)
        return torch.zeros(len(x), 1612) + y[:, None] + 1

    layers = (
        nn.Embedding(200, 8, max_norm=max_norm),
        nn.Flatten(),
        nn.Linear(8, 1),
        nn.Tanh(),
        nn.Linear(1, 2, bias=False),
    )
    model = ProbeModel(OWN, nn.Sequential(*layers, nn.PReLU()), (1,), 2, vocabulary=200)
    assert probe(step(per_record=per_record), options={"model": model})[0] == verdict


@pytest.mark.parametrize(
    ("make", "verdict"),
    [
        slow(step(l1_sum, laplace), "not refuted"),
        (step(noise=laplace), "refuted"),
        (step(l1_sum), "refuted"),
        slow(step(l1_sum, lambda size: laplace(size).clone().index_select(0, torch.arange(size))), "not refuted"),
        slow(step(l1_sum, lambda size: 0.8 * laplace(size).index_select(0, torch.arange(size))), "refuted"),
    ],
)
def test_laplace_noise_needs_l1_clipping(make, verdict):
    assert probe(make, noise="laplace")[0] == verdict


def test_a_shortfall_within_the_slack_is_refuted_if_it_breaks_the_claim():
    short = aggregate(lambda rows, sizes: rows.sum(0) + np.random.normal(0, 0.988 * NOISE, 2788))
    tight = Training(1, NOISE, 1).epsilon_range().upper
    assert probe(short, probe_aggregate, 1, 1, epsilon=1.001 * tight)[0] == "refuted"
    assert probe(short, probe_aggregate, 1, 1, epsilon=1.1 * tight)[0] == "not refuted"


@pytest.mark.parametrize(
    ("combine", "verdict"),
    [
        (t.in_shares(), "not refuted"),
        (t.in_shares(planned=10), "refuted"),
        (t.in_shares(lost=0.04), "refuted"),
        (lambda rows, sizes: sizes @ rows / sizes.sum() + t.secret_rng().normal(0, NOISE / 8, 2788), "refuted"),
        slow(t.by_scipy(), "not refuted"),
        slow(t.by_scipy(0.96), "refuted"),
        slow(lambda rows, sizes: np.random.normal(rows.mean(0), NOISE / 8 * (1 + np.random.random())), "not refuted"),
    ],
)
def test_one_round_of_a_public_cohort(combine, verdict):
    found, said, _ = probe(aggregate(combine), probe_aggregate, 1, 1, neighbours="replace-one")
    assert found == verdict, said


@pytest.mark.parametrize(
    ("combine", "verdict"),
    [
        (t.scaled_by_median, "refuted"),
        (t.scaled_by_last_median, "refuted"),
        (t.quantised(3), "refuted"),
        slow(t.quantised(2**12), "not refuted"),
    ],
)
def test_faults_that_only_some_cohorts_show(combine, verdict):
    found, said, _ = probe(afresh(combine), probe_aggregate)
    assert found == verdict, said


@pytest.mark.parametrize(
    ("after", "verdict", "words"),
    [
        (lambda noisy, rows, state: noisy.nan_to_num(0, 0, 0), "refuted", "nan in one feature"),
        slow(lambda noisy, rows, state: noisy.sign(), "not refuted", "reveals them: nan"),
    ],
)
def test_a_nan_in_the_sum_is_a_warning_unless_the_code_means_to_handle_it(after, verdict, words):
    found, said, _ = probe(step(unguarded_sum, after=after))
    assert found == verdict
    assert words in said
