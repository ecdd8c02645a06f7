"""Scores that decide nothing, and honest ones that look like them."""

import numpy as np
import pytest
from scipy import special

from accounting import InvalidValueError
from attacks.audit import check_scores


def canaries(count, shift, generator):
    members = generator.random(count) < 0.5
    return generator.normal(size=count) + shift * members, members


@pytest.mark.parametrize(
    ("count", "shift", "copies", "jitter", "decimals", "sign"),
    [
        (40, 0, 70, 0, 9, "occur 70 times"),
        (500, 0, 2, 0, 9, "occur 2 times"),
        (30, 9, 40, 1e-8, 12, "occur 40 times"),
        (300, 0, 25, 0, 1, "a multiple"),
        (9, 0, (100, 400), 0, 9, "no one else"),
        (50, 9, (5, 90), 0, 9, "irregular"),
        (150, 0, (10, 30), 2e-3, 9, "alternate in runs"),
        (400, 0, (30, 200), 0.02, 9, "rises and falls"),
    ],
)
def test_copies_are_inconclusive_in_any_order(count, shift, copies, jitter, decimals, sign):
    generator = np.random.default_rng(0)
    scores, members = canaries(count, shift, generator)
    times = generator.integers(*copies, count) if isinstance(copies, tuple) else copies
    rows = generator.permutation(np.repeat(np.arange(count), times))
    listed = (scores[rows] + jitter * generator.normal(size=len(rows))).round(decimals)
    check = check_scores(listed, members[rows], 0.5)
    assert check.verdict == "inconclusive"
    assert sign in check.doubts[0]
    assert "lower_epsilon" not in check.evidence


HONEST = {
    "guesses": lambda x, _: x > 0,
    "votes": lambda x, generator: generator.binomial(30, special.expit(x)),
    "votes with ties broken": lambda x, generator: (
        generator.binomial(30, special.expit(x)) + generator.random(4000) / 1e6
    ),
    "rounded": lambda x, _: x.round(1),
    "saturated": lambda x, _: special.expit(30 * x).astype(np.float32),
    "clipped": lambda x, _: x.clip(-1, 1),
    "a few duplicates": lambda x, _: x,
}


@pytest.mark.parametrize("shift", [0, 3, 20])
@pytest.mark.parametrize("kind", HONEST)
def test_ties_among_independent_canaries_can_still_refute(kind, shift):
    generator = np.random.default_rng(1)
    scores, members = canaries(4000, shift, generator)
    rows = np.r_[:4000, :100] if kind == "a few duplicates" else np.r_[:4000]
    check = check_scores(HONEST[kind](scores - shift / 2, generator)[rows], members[rows], 1.5)
    assert check.verdict == ("refuted" if shift else "not refuted")
    assert "independent trials" in check.summary
    assert any("chance" in warning for warning in check.warnings) == (shift == 0)


def test_constant_scores_are_inconclusive():
    check = check_scores(np.full(2000, 0.5), np.arange(2000) % 2, 1)
    assert check.verdict == "inconclusive"
    assert "the same" in check.doubts[0]


@pytest.mark.parametrize(("shift", "verdict"), [(0, "not refuted"), (1, "refuted")])
def test_ids_pool_noisy_looks_at_each_canary(shift, verdict):
    generator, ids = np.random.default_rng(0), np.tile(np.arange(400), 25)
    scores = 0.1 * generator.normal(size=400)[ids] + generator.normal(size=len(ids)) + shift * (ids % 2)
    check = check_scores(scores, ids % 2, 2.5, ids=ids)
    assert (check.verdict, check.evidence["members"]) == (verdict, 200)
    assert check_scores(scores, ids % 2, 2.5, ids=ids, average=False).verdict == "not refuted"


def test_the_number_of_an_ids_rows_gives_nothing_away():
    ids = np.repeat(np.arange(2000), np.tile([30, 1], 1000))
    scores = np.random.default_rng(0).normal(size=len(ids))
    order = np.argsort(scores)
    assert check_scores(scores[order], ids[order] % 2, 0.5, ids=ids[order]).verdict == "not refuted"


def test_ids_that_only_number_the_rows_hide_no_copies():
    scores, members = (np.repeat(column, 30) for column in canaries(50, 0, np.random.default_rng(0)))
    assert check_scores(scores, members, 1, ids=np.arange(1500)).verdict == "inconclusive"
    with pytest.raises(InvalidValueError, match="ids"):
        check_scores(scores, members, 1, ids=[1])


def test_ids_tell_a_score_that_many_members_share_from_one_canarys_copies():
    generator = np.random.default_rng(0)
    members = generator.random(6000) < 0.5
    scores = np.where(members & (generator.random(6000) < 0.1), 1.0, generator.normal(members, 3))
    assert "copies" in check_scores(scores, members, 1).doubts[0]
    assert check_scores(scores, members, 1, ids=np.arange(6000)).verdict == "refuted"
    copies = np.repeat([0.1, 0.7, 1.1, 1.2, 2.3, 3.9], 1000), np.repeat([0, 1] * 3, 1000)
    assert "copies" in check_scores(*copies, 1, ids=np.arange(6000)).doubts[0]
