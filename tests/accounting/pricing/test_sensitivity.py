from itertools import combinations, pairwise

import numpy as np
import pytest
from scipy import linalg

from accounting.pricing import sensitivity
from accounting.pricing.sensitivity import Turns, blt_column, toeplitz_sensitivity, tree_sensitivity

SMALL = [Turns(rounds, gap, most) for rounds in (0, 1, 7, 11, 13) for gap in (1, 2, 3, 5, 20) for most in (1, 3, 4)]


def by_brute_force(strategy, turns):
    """With each turn's contribution of either sign, in one dimension."""
    patterns = (own for count in range(turns.most + 1) for own in combinations(range(turns.rounds), count))
    allowed = [list(own) for own in patterns if all(j - i >= turns.separation for i, j in pairwise(own))]
    return max(np.square(strategy[:, own] @ sign ** np.arange(len(own))).sum() for own in allowed for sign in (1, -1))


def test_the_tree_matches_brute_force_and_its_quick_bounds_hold_it(monkeypatch):
    for turns in SMALL:
        rounds = np.arange(turns.rounds)
        nodes = [rounds >> height == node for height in range(4) for node in range(turns.rounds >> height)]
        exact = by_brute_force(np.array(nodes, float).reshape(len(nodes), turns.rounds), turns)
        assert tree_sensitivity(turns) == (exact, exact)
        with monkeypatch.context() as patch:
            patch.setattr(sensitivity, "_MOST_TREE_WORK", 0)
            least, most = tree_sensitivity.__wrapped__(turns)
        assert least <= exact <= most


def test_the_tree_agrees_with_tensorflow_privacy():
    assert [tree_sensitivity(Turns(*turns)).most for turns in ((8, 8, 1), (9, 4, 3), (24, 3, 8))] == [4, 11, 88]


@pytest.mark.parametrize(("column", "is_exact"), [([1, 0.5, 0.4, 0.1], True), ([1, -0.7, 0, 0, 0.9], False)])
def test_a_toeplitz_strategy_matches_brute_force(column, is_exact):
    for turns in SMALL[15:]:
        exact = by_brute_force(np.tril(linalg.toeplitz(np.r_[column, np.zeros(20)][: turns.rounds])), turns)
        least, most = toeplitz_sensitivity(np.array(column), turns)
        assert least - 1e-9 <= exact <= most + 1e-9
        assert (least == most) or not (is_exact or turns.separation >= len(column))


def test_a_blt_agrees_with_jax_privacy():
    assert toeplitz_sensitivity(blt_column([0.9], [0.5], 200), Turns(200, 20)).most == pytest.approx(27.7170896)
