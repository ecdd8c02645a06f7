"""`assert_private` on outputs of every kind, with a given pair and with its own search."""

import enum
import logging
import math
import re
import runpy
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from accounting.testing import assert_private, assert_sensitivity
from accounting.testing.evidence import Claim, PairTest
from accounting.testing.messages import rarest_seen, show_input
from accounting.testing.pairs import MEANINGS, Domain, guess_relation, pairs_for
from accounting.testing.private import SkippedPairsWarning, UndecidedWarning
from accounting.testing.runs import Runner

FORMS = runpy.run_path(str(Path(__file__).parents[3] / "examples/discrete_mechanisms.py"))
Answer = enum.Enum("Answer", "NO YES")
ENCODINGS = {
    "boolean": bool,
    "string": lambda bit: "yes" if bit else "no",
    "enum": lambda bit: Answer.YES if bit else Answer.NO,
    "none": lambda bit: 3 if bit else None,
    "length": lambda bit: [False] * (1 + bit),
    "mixed": lambda bit: (False, 2.5 if bit else True),
    "set": lambda bit: {"a", 7} if bit else {"a"},
    "nested": lambda bit: {"a": [{"b": np.int64(bit)}], 3: None},
    "torch": lambda bit: torch.tensor([1, bit], dtype=torch.bfloat16),
    "strings": lambda bit: np.array(["a", "bc"[bit]]),
    "not finite": lambda bit: [math.nan if bit else math.inf, -math.inf],
    "generator": lambda bit: (index for index in range(bit)),
}


def response(bit, rng):
    return int(bit) ^ (rng.random() < 1 / (1 + math.e))


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_every_kind_of_output_passes_at_its_epsilon_and_fails_below(encode):
    assert_private(lambda bit, rng: encode(response(bit, rng)), (0, 1), 1, runs=2000)
    with pytest.raises(AssertionError, match=r"above the claimed 0\.4"):
        assert_private(lambda bit, rng: encode(response(bit, rng)), (0, 1), 0.4, runs=2000)


def cases(forms, quick=()):
    return [pytest.param(*forms[name], id=name, marks=() if name in quick else pytest.mark.sweep) for name in forms]


@pytest.mark.parametrize(("mechanism", "delta"), cases(FORMS["WRONG"], quick=["median on a grid, no noise"]))
def test_the_search_refutes_the_wrong_forms(mechanism, delta):
    with pytest.raises(AssertionError, match="took neighbours to be relation="):
        assert_private(mechanism, epsilon=1, delta=delta)


@pytest.mark.parametrize(("mechanism", "delta"), cases(FORMS["CORRECT"]))
def test_the_search_passes_the_correct_forms(mechanism, delta, caplog):
    with caplog.at_level(logging.INFO):
        assert_private(mechanism, epsilon=1, delta=delta)
    assert "not refuted on" in caplog.text


@pytest.mark.parametrize("winner", [5, *(pytest.param(end, marks=pytest.mark.sweep) for end in (0, 11))])
def test_a_wrong_exponential_mechanism_fails_wherever_its_winner_stands(winner):
    second = np.eye(12)[winner]
    assert_private(FORMS["exponential"], (1 - second, second), 1, runs=2000)
    with pytest.raises(AssertionError, match=f"event: the output is 'candidate {winner}'"):
        assert_private(partial(FORMS["exponential"], factor=1), (1 - second, second), 1)


def test_a_failure_names_the_pair_the_event_and_its_chances():
    pair = ["a"], ["a", "b"]
    assert_private(FORMS["CORRECT"]["histogram with a threshold"][0], pair, 1, FORMS["DELTA"], runs=8000)
    with pytest.raises(AssertionError) as failure:
        assert_private(FORMS["histogram"], pair, 1, FORMS["DELTA"])
    assert str(failure.value).splitlines()[1:] == [
        "  event: 'b' is in the output",
        "  chance 0 (0 of 1,500 runs) on the first input, ['a']",
        "  chance 1 (1,500 of 1,500 runs) on the second input, ['a', 'b']",
    ]


@pytest.mark.sweep
def test_false_alarms_stay_under_the_level_on_a_mechanism_with_no_slack():
    def refuted(seed, epsilon):
        runner = Runner(lambda value, rng: [response(value, rng), rng.integers(9)], (0, 1), seed)
        test = PairTest(runner, Claim(epsilon, 0, floating_point=False))
        test.extend(400, level=0.2)
        return test.refutation is not None

    assert sum(refuted(seed, 1) for seed in range(30)) <= 6
    assert sum(refuted(seed, 0.3) for seed in range(10)) >= 8


def test_floating_point_artefacts_are_tested_only_on_request():
    def laplace(value, rng):
        return value + rng.laplace()

    assert_private(laplace, (0.0, 1.0), 1, runs=8000)
    assert_private(lambda value, rng: round(laplace(value, rng)), (0.0, 1.0), 1, runs=2000, floating_point=True)
    with pytest.raises(AssertionError, match="The cause is a floating-point artefact"):
        assert_private(laplace, (0.0, 1.0), 1, floating_point=True)


@pytest.mark.parametrize(
    ("mechanism", "relation"),
    [
        (lambda data, rng: FORMS["sparse_vector"](data, rng, threshold=500), "queries"),
        (lambda scores, rng: scores.max() + rng.laplace(), "queries"),
        (lambda data, rng: data.clip(0, 1).sum() + rng.laplace(), "add-remove"),
        (lambda data, rng: data[:, 2].clip(0, 1).sum() + rng.laplace(), "add-remove"),
    ],
)
def test_the_default_relation_follows_the_mechanism(mechanism, relation):
    assert guess_relation(mechanism, Domain()) == relation


@pytest.mark.parametrize("relation", MEANINGS)
def test_the_searched_pairs_are_neighbours(relation):
    pairs = pairs_for(FORMS["noisy_max"] if "quer" in relation else FORMS["histogram"], relation, Domain())
    assert len(pairs) > 10
    for first, second in pairs:
        if relation == "add-remove":
            assert np.array_equal(first, second[:-1])
        elif relation in ("replace-one", "one-query"):
            assert np.count_nonzero(second - first) == 1
        if "quer" in relation:
            assert np.abs(second - first).max() == 1
            assert relation == "queries" or (second >= first).all()


@pytest.mark.sweep
def test_the_relation_decides_whether_a_mechanism_is_private():
    half_the_noise = partial(FORMS["noisy_max"], scale=1)
    assert_private(half_the_noise, epsilon=1, relation="monotone-queries", size=5, runs=2000)
    with pytest.raises(AssertionError, match='relation="queries"'):
        assert_private(half_the_noise, epsilon=1, size=5)


def test_raising_on_one_side_is_a_leak_and_on_both_an_error():
    def mean(rows, rng):
        return rng.laplace(1 / len(rows), 10)

    with pytest.raises(AssertionError, match="the mechanism raises ZeroDivisionError"):
        assert_private(mean, ([], [1]), 1)
    with pytest.raises(ZeroDivisionError):
        assert_private(mean, ([], []), 1)
    with pytest.warns(UndecidedWarning), pytest.warns(SkippedPairsWarning, match="raises on one side"):
        assert_private(mean, epsilon=1, runs=400)
    with pytest.raises(ValueError, match="rejects every pair"):
        assert_private(lambda rows, rng: rows["age"], epsilon=1)


def test_a_mechanism_may_change_its_input_and_ignore_rng():
    own, pair = np.random.default_rng(5), ([0], [1])
    assert_private(lambda bits, rng: response(bits.pop(), own), pair, 1, runs=2000)
    assert pair == ([0], [1])


def test_the_runs_do_not_count_towards_the_deadline(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def slow(bit, rng):
        clock[0] += 1
        return response(bit % 2, rng)

    @settings(deadline=200, max_examples=3, suppress_health_check=[])
    @given(st.integers(0, 9))
    def check(bit):
        assert_private(slow, (bit, bit + 1), 1, runs=200)

    check()
    assert clock[0] >= 1200


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"pair": (1, 2, 3)}, "pair must be two"),
        ({"relation": "near"}, "relation must be"),
        ({"size": 0}, "size must"),
        ({"bounds": (2, 1)}, "bounds must be two"),
        ({"bounds": 5}, "bounds must be two"),
        ({"bounds": (0, 0.5), "relation": "queries"}, "1 apart"),
        ({"bounds": (0, 1), "pair": (0, 1)}, "no search"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        assert_private(response, epsilon=1, **arguments)


def rare_leak(bit, rng, chances=(1 / 380, 1 / 2170)):
    """A loss of 1.74 on one rare output, beside a loss of 0.9 on common ones."""
    draw = rng.random()
    return "rare" if draw < chances[bit] else draw < (0.71, 0.29)[bit]


def test_a_rare_output_that_looks_like_a_leak_earns_more_runs():
    def after_the_usual_runs(mechanism):
        test = PairTest(Runner(mechanism, (0, 1)), Claim(1, 0, floating_point=False))
        test.extend(32_000, level=2e-7)
        assert test.refutation is None
        return test

    assert after_the_usual_runs(rare_leak).worth_more_runs
    twin = after_the_usual_runs(partial(rare_leak, chances=(1 / 380, 1 / 760)))
    assert not twin.worth_more_runs
    assert rarest_seen(twin, math.inf) < rarest_seen(twin, 2) < rarest_seen(twin, 1.5)
    assert rarest_seen(twin, 1.74) > 1 / 380
    assert rarest_seen(twin, 1) is None


@pytest.mark.sweep
def test_three_answers_with_noise_for_one_fail_on_their_pair():
    first = np.r_[np.ones(7), np.zeros(3)]
    assert_private(partial(FORMS["sparse_vector"], cutoff=3, query_scale=12), (first, 1 - first), 1)
    with pytest.raises(AssertionError, match=r"event: the output is \[(False, ){7}True, True, True\]"):
        assert_private(partial(FORMS["sparse_vector"], cutoff=3), (first, 1 - first), 1)


def test_a_pass_says_what_it_could_not_have_seen_and_warns_of_a_likely_leak(caplog):
    with caplog.at_level(logging.INFO):
        assert_private(response, (0, 1), 1, runs=2000)
    assert "too few to show a leak through an event with a chance below 0.049" in caplog.text
    with pytest.warns(UndecidedWarning, match="too few to prove it. Test this pair with runs=8_000") as caught:
        assert_private(response, (0, 1), 0.82, runs=2000)
    assert caught[0].filename == __file__


STEPS = {
    "salaries": (lambda rows, rng: len(rows) > 0 and rows.min() > 40_000, "add-remove"),
    "a least size": (lambda rows, rng: len(rows) >= 150, "add-remove"),
    "a high quantile": (lambda rows, rng: len(rows) > 9 and np.sort(rows, None)[-7] > 300, "replace-one"),
    "scores": (lambda scores, rng: 20 * round(min(max(scores[0], 20), 60) / 20), "queries"),
}


@pytest.mark.parametrize(("mechanism", "relation"), STEPS.values(), ids=STEPS)
def test_the_search_finds_where_a_step_with_no_noise_changes(mechanism, relation):
    pairs = pairs_for(mechanism, relation, Domain(size=1))
    assert any(mechanism(first, None) != mechanism(second, None) for first, second in pairs)


def test_a_search_that_changes_nothing_is_undecided_until_it_has_bounds():
    def any_in_range(rows, rng):
        return any(1950 <= year <= 1990 for (year,) in rows.tolist())

    options = {"epsilon": 1, "relation": "add-remove", "runs": 400}
    with pytest.raises(ValueError, match=r"undecided: none of .* changed the output at all .* bounds="):
        assert_private(any_in_range, **options)
    with pytest.raises(AssertionError, match=r'neighbours under relation="add-remove".*\(1900, 2020\)') as failure:
        assert_private(any_in_range, bounds=(1900, 2020), **options)
    assert "The search took" not in str(failure.value)
    with pytest.warns(UndecidedWarning, match="changed the output's chances"):
        assert_private(lambda scores, rng: rng.random() < 0.5, epsilon=1, size=1, runs=400)
    with pytest.warns(UndecidedWarning, match="always gave the same output"):
        assert_private(any_in_range, ([[0]], [[1]]), 1, runs=400)


@pytest.mark.parametrize("relation", ["queries", "add-remove", "replace-one"])
@pytest.mark.parametrize("bounds", [(18, 90), (-2.5, -0.25)])
def test_the_search_stays_within_bounds(relation, bounds):
    def mechanism(data, rng):
        seen.update(data.ravel().tolist())
        return float(data.sum()) // 7

    seen = set()
    for pair in pairs_for(mechanism, relation, Domain(2, bounds)):
        seen.update(np.concatenate(pair).ravel().tolist())
    assert (min(seen), max(seen)) == bounds
    assert all(value.is_integer() for value in seen) == isinstance(bounds[0], int)


@pytest.mark.parametrize(
    ("mechanism", "call"),
    [
        (lambda data: 0, "mechanism(data)"),
        (lambda data, epsilon=1.0: 0, "mechanism(data)"),
        (lambda data, *, rng: 0, "mechanism(data, rng=rng)"),
        (lambda data, epsilon, seed=0, *, scale: 0, "mechanism(data, epsilon=..., seed=rng, scale=...)"),
    ],
)
def test_a_mechanism_with_other_parameters_is_shown_its_wrapper(mechanism, call):
    for pair in ((0, 1), None):
        with pytest.raises(TypeError, match=re.escape(f"`lambda data, rng: {call}`")):
            assert_private(mechanism, pair, 1)
    with pytest.raises(TypeError, match="lambda" if "=rng" in call else "needs all noise to come from rng"):
        assert_sensitivity(mechanism, (np.zeros(1), np.ones(1)), 1)


@pytest.mark.parametrize(
    ("mechanism", "event"),
    [
        (lambda bit, rng: rng.exponential() + bit, r"the output is (below|at most) (1|0\.9\d?)"),
        (lambda bit, rng: rng.normal(size=4) + np.eye(4)[2] * bit * 1.2, r"output\[2\] is [a-z ]+ -?\d(\.\d\d?)?"),
    ],
)
def test_a_failure_names_a_plain_event(mechanism, event):
    with pytest.raises(AssertionError, match=f"event: {event}\n"):
        assert_private(mechanism, (0, 1), 1)


def test_a_long_input_shows_the_row_that_differs():
    assert show_input(np.r_[np.zeros(30), np.ones(30), 7]) == "[0.0] * 30 + [1.0] * 30 + [7.0]"


@pytest.mark.sweep
def test_a_leak_spread_over_labels_is_named_without_a_classifier():
    def answers(bit, rng):
        return (rng.random(12) < np.where(np.arange(12) < 3, (0.36, 0.64)[bit], 0.5)).tolist()

    with pytest.raises(
        AssertionError, match=r"event: output\[0\] is \w+ and output\[1\] is \w+ and output\[2\] is \w+\n"
    ):
        assert_private(answers, (0, 1), 1.1, runs=8000)
