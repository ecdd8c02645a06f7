"""Tracing and inversion with a prior find what was planted in a vector, and nothing in an unrelated one."""

import pytest
import torch
from torch.nn.functional import one_hot

from attacks.inversion import NormalPrior, most_likely_records
from attacks.membership import trace_means
from attacks.membership.metrics import auc
from attacks.membership.tracing import nearest_outputs, trace_quiz, trace_sums


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield


def means_of(outputs, y, members):
    belongs = one_hot(y).T * members[:, None].float()
    return belongs @ outputs / belongs.sum(2, keepdim=True).clamp(min=1)


def area(scores, members):
    return auc(scores.flatten().numpy(), members.flatten().numpy())


@pytest.mark.parametrize(("count", "width", "least"), [(40, 64, 0.97), (200, 64, 0.97), (200, 10, 0.75)])
def test_members_show_in_their_class_means_despite_a_common_shift(count, width, least):
    outputs, y, members = torch.randn(count, width), torch.arange(count) % 10, torch.rand(40, count) < 0.5
    means = means_of(outputs, y, members)
    scores = trace_means(outputs, y, means + torch.randn(40, 1, width) * means.any(2, keepdim=True))
    assert area(scores, members) > least
    assert area(scores, members.roll(1, 0)) == pytest.approx(0.5, abs=0.05)


def test_a_lone_candidate_is_a_member_if_its_class_is_sent():
    outputs, y, members = torch.randn(2, 5), torch.arange(2), torch.tensor([[True, False]])
    assert (trace_means(outputs, y, means_of(outputs, y, members)) > 0).equal(members)


def test_the_version_that_made_a_message_is_the_nearest():
    versions, y = torch.randn(30, 8) + torch.arange(3.0)[:, None, None], torch.arange(30) % 3
    means = torch.cat([means_of(versions[own], y, torch.rand(1, 30) < 0.5) for own in (2, 0)])
    assert nearest_outputs(versions, y, means).tolist() == [2, 0]


@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_a_quiz_and_a_batch_show_in_their_products_at_any_scale(scale):
    products, y = torch.randn(40, 40, 32) + torch.randn(40, 32), torch.arange(40) % 4
    quiz, batch = torch.rand(20, 40) < 0.2, torch.rand(20, 40) < 0.4
    sums = scale * torch.einsum("mj,mq,jc,jqw->mcw", batch.float(), quiz.float(), one_hot(y).float(), products)
    found = trace_quiz(products, y, sums)
    scores = trace_sums((found @ products).transpose(0, 1), y, sums)
    assert min(area(found, quiz), area(scores, batch)) > 0.95
    assert area(scores, batch.roll(1, 0)) == pytest.approx(0.5, abs=0.07)


def test_the_prior_fills_in_what_a_short_message_leaves_open():
    """Records of 40 values vary in 4 directions, so 8 numbers settle them. No numbers leave the class's mean."""
    directions, mixing, y = torch.randn(4, 40), torch.randn(40, 8), torch.arange(206) % 2
    x = torch.randn(206, 4) @ directions + 3 * y[:, None]
    prior, true, bounds = NormalPrior.of(x[6:], y[6:], y[:6]), x[:6, None], (torch.tensor(-99.0), torch.tensor(99.0))
    found = most_likely_records(lambda guess: ((guess - true) @ mixing).square().sum((1, 2)), prior, 1, bounds)
    assert (found - true).square().mean() < 0.1 * (prior.means[:, None] - true).square().mean()
    assert most_likely_records(lambda guess: 0 * guess.sum((1, 2)), prior, 1, bounds, 5)[:, 0].equal(prior.means)
