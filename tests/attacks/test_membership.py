import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from attacks import membership
from attacks.membership import evaluate

ATTACKS = ["lira", "lira_offline", "rmia", "rmia_offline"]


def attack_auc(name, leak, shadows=16):
    """Records differ widely in difficulty, and training on one raises its margin by `leak`."""
    generator = np.random.default_rng(0)
    members = membership.paired_halves(2 + shadows, 3000, generator)
    margins = generator.normal(0, 2, 3000) + leak * members + generator.normal(0, 0.3, members.shape)
    population = special.expit(generator.normal(0, 2, 500) + generator.normal(0, 0.3, (len(members), 500)))
    if name == "loss":
        scores = membership.loss_threshold(margins[0])
    elif name.startswith("lira"):
        scores = getattr(membership, name)(margins[0], margins[2:], members[2:])
    else:
        own = special.expit(margins)
        scores = getattr(membership, name)(own[0], own[2:], members[2:], population[0], population[2:])
    return evaluate(scores, members[0])


@pytest.mark.parametrize("shadows", [4, 64])
@pytest.mark.parametrize("name", ATTACKS)
def test_finds_a_planted_leak_far_better_than_the_loss(name, shadows):
    loss = attack_auc("loss", leak=1)
    assert loss.chance_band[1] < loss.auc < 0.7 < 0.8 < attack_auc(name, leak=1, shadows=shadows).auc


@pytest.mark.parametrize("name", [*ATTACKS, "loss"])
def test_finds_nothing_where_there_is_no_leak(name):
    found = attack_auc(name, leak=0)
    assert found.chance_band[0] < found.auc < found.chance_band[1]


def test_lira_matches_a_hand_computed_ratio():
    shadows, members = np.array([[4.0], [6], [-1], [3]]), np.array([[1], [1], [0], [0]])
    expected = stats.norm.logpdf(4, 5, 1) - stats.norm.logpdf(4, 1, 2)
    assert membership.lira([4], shadows, members) == pytest.approx([expected])
    assert membership.lira_offline([4], shadows, members) == pytest.approx([1.5])


def test_too_few_shadows_are_refused():
    with pytest.raises(ValueError, match="at least 2"):
        membership.lira([0.0], [[0.0], [1]], [[1], [0]])


def test_margins_do_not_saturate():
    assert membership.logit_margin([[900, 0, 0], [0, 1, 0]], [0, 0]) == pytest.approx(
        [900 - np.log(2), -np.log(1 + np.e)]
    )


def test_each_candidate_is_in_half_of_the_models():
    members = membership.paired_halves(10, 500, np.random.default_rng(0))
    assert (members.sum(0) == 5).all()
    assert len(np.unique(members, axis=0)) == 10


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=40))
def test_auc_is_scikit_learns_with_ties(pairs):
    scores, members = zip(*pairs, (1, True), (2, False), strict=True)
    assert evaluate(scores, members).auc == pytest.approx(roc_auc_score(members, scores))


@given(st.permutations([(9, 1), (9, 0), (5, 1), (5, 0)]))
def test_ties_give_a_half_in_any_order(rows):
    assert evaluate(*zip(*rows, strict=True)).auc == 0.5


def test_identical_scores_find_no_one():
    found = evaluate(np.zeros(2000), np.arange(2000) % 2)
    assert found.auc == 0.5
    assert (found.rates[1].tpr, found.rates[1].interval[0]) == (0, 0)


def test_a_rate_beyond_the_data_is_not_measurable():
    rate = evaluate(np.arange(100), np.arange(100) >= 50, fprs=[0.001]).rates[0]
    assert rate.tpr is None
    assert "not measurable at this size" in str(rate)


def test_a_perfect_split_of_few_records_is_uncertain():
    assert evaluate([1, 2, 3, 4], [0, 0, 1, 1]).auc_interval[0] < 0.5


def test_intervals_and_the_chance_band_hold_their_level():
    generator, members = np.random.default_rng(1), np.arange(1200) % 2 == 0
    true_auc, true_tpr = stats.norm.cdf(2**-0.5), stats.norm.cdf(stats.norm.ppf(0.01) + 1)
    misses = np.zeros(3)
    for _ in range(300):
        noise = generator.normal(size=1200)
        leak, none = evaluate(noise + members, members, fprs=[0.01]), evaluate(noise, members, fprs=[])
        pairs = (true_auc, leak.auc_interval), (true_tpr, leak.rates[0].interval), (none.auc, none.chance_band)
        misses += [not low <= value <= high for value, (low, high) in pairs]
    assert misses.max() <= stats.binom.ppf(0.995, 300, 0.05)
    assert misses[0] > 0


def test_scoring_a_record_twice_does_not_narrow_the_interval():
    scores, members = np.random.default_rng(0).normal(size=400), np.arange(400) % 2
    twice = evaluate(np.tile(scores, 2), np.tile(members, 2), records=np.tile(np.arange(400), 2))
    assert twice.auc_interval == pytest.approx(evaluate(scores, members).auc_interval)


@pytest.mark.parametrize("likeness", [-0.9, 0, 0.9])
def test_the_chance_band_holds_its_level_however_the_targets_scores_are_related(likeness):
    generator, outside = np.random.default_rng(0), []
    for _ in range(400):
        scores = generator.multivariate_normal([0, 0], [[1, likeness], [likeness, 1]], 200).T
        result = membership.evaluate(
            scores, membership.paired_halves(2, 200, generator), np.tile(np.arange(200), 2), ()
        )
        outside.append(not result.chance_band[0] <= result.auc <= result.chance_band[1])
    assert 0.02 <= np.mean(outside) <= 0.08


def test_fedmia_matches_hand_computed_scores():
    others = np.array([[0.0, 1], [2, 1], [np.nan, 1]])
    assert membership.fedmia([1 + 0.5**0.5, 1], others) == pytest.approx([0.8413, 0.5], abs=1e-4)
    with_outlier = np.r_[np.tile([-1.0, 1], 10), 99][:, None]
    assert membership.fedmia([1.0], with_outlier, drop_outliers=True) == pytest.approx([0.8413], abs=1e-4)
