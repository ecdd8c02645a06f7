"""The assertion that a mechanism is (ε, δ)-differentially private, on a given pair or on the worst that it finds."""

import logging
import math
import warnings
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NoReturn

import numpy as np
from hypothesis import currently_in_test_context

from accounting.testing.calls import check_signature
from accounting.testing.deadline import off_the_clock
from accounting.testing.evidence import FIRST_SHARE, Claim, PairTest, least_epsilon
from accounting.testing.messages import describe, describe_event, describe_pass, show_input
from accounting.testing.pairs import MEANINGS, Domain, Relation, guess_relation, pairs_for
from accounting.testing.runs import AnyMechanism, Runner
from accounting.validation import InvalidValueError, check_count, check_non_negative, check_rate

LEVEL = 1e-6
"""The chance that one call fails a correct mechanism, over all its pairs, rounds and events."""

_ROUNDS = (2000, 8000, 32_000, 128_000, 512_000)
_THOROUGH = 32_000
_SCREENING = 500
_LOG = logging.getLogger("accounting.testing")


class SkippedPairsWarning(Warning):
    """The search left out pairs of which the mechanism rejects one side."""


class UndecidedWarning(Warning):
    """The claim was not refuted, but the runs suggest a leak, or never saw the input change the output."""


@off_the_clock()
def assert_private(
    mechanism: AnyMechanism,
    pair: Sequence[Any] | None = None,
    epsilon: float | None = None,
    delta: float = 0.0,
    *,
    runs: int | None = None,
    relation: Relation | None = None,
    size: int | None = None,
    bounds: tuple[float, float] | None = None,
    floating_point: bool = False,
) -> None:
    """Fail if some event is likelier on one of two neighbouring inputs than (ε, δ)-DP allows.

    A failure names the pair, the event and its chance on each side. A correct mechanism fails at most once in a
    million calls. A pass is no proof: an event that is too rare for the runs goes unseen. The log
    `accounting.testing` says how rare, at level INFO.

    Args:
        mechanism: `mechanism(data, rng)`, where `rng` is a `numpy.random.Generator`. It may return numbers, labels, or
            lists, sets and dicts of them. Its calls must be independent, and need not use `rng`.
        pair: Two neighbouring inputs. Without it, the classic pairs are searched (Ding et al., 2018).
        epsilon: The claim, which must be given.
        delta: The claim's δ.
        runs: The runs on each side. By default there are 2,000 to 512,000, as the evidence asks.
        relation: What the search takes for neighbours: "queries", "monotone-queries", "one-query", "add-remove" or
            "replace-one". By default it is "queries" if the mechanism's first parameter is named for queries or
            scores, or its output follows the order of its input, and otherwise "add-remove".
        size: For the search, the number of queries, or of values in a row.
        bounds: For the search, the least and greatest value in a row or answer. Two ints allow whole numbers only.
        floating_point: Also test the last bits of the output's numbers.
    """
    check_signature(mechanism, needs_rng=False)
    claim = Claim(check_non_negative("epsilon", epsilon), check_rate("delta", delta), floating_point)
    rounds = _ROUNDS if runs is None else _rounds_up_to(check_count("runs", runs, least=100))
    # The last round of a given number of runs is its best chance, and gets most of the level.
    levels = [LEVEL / len(rounds)] * len(rounds)
    if runs is not None and len(rounds) > 1:
        levels = [0.1 * LEVEL / (len(rounds) - 1)] * (len(rounds) - 1) + [0.9 * LEVEL]
    schedule = list(zip(rounds, levels, strict=True))
    if pair is None:
        _refuse_if_powerless(runs or _THOROUGH, claim, levels[-1] / 4)
        _search(mechanism, claim, relation, _domain(size, bounds), schedule, runs)
        return
    if relation is not None or size is not None or bounds is not None:
        raise InvalidValueError(
            "pair", "is given, so there is no search for relation, size or bounds to steer. Leave them out"
        )
    _refuse_if_powerless(runs or _ROUNDS[0], claim, levels[-1] if runs else LEVEL)
    test = PairTest(_runner_for(mechanism, pair), claim)
    repeated = currently_in_test_context()
    for total, level in schedule:
        test.extend(total, level)
        _fail_if_refuted(test)
        enough = total >= _THOROUGH or repeated or test.is_continuous
        if runs is None and ((enough and not test.worth_more_runs) or (repeated and total >= _THOROUGH)):
            break
    _conclude(test, "on the given pair.")
    # Many of Hypothesis's pairs are rightly alike.
    if test.is_constant and not repeated:
        _warn_undecided(
            "both inputs always gave the same output, so this pass says nothing of other pairs. "
            "Give a pair that moves the output, or none to search for one",
            depth=0,
        )


def _domain(size: int | None, bounds: Any) -> Domain:
    size = None if size is None else check_count("size", size, least=1)
    if bounds is None:
        return Domain(size)
    limits = list(bounds) if np.iterable(bounds) else []
    finite = len(limits) == 2 and all(isinstance(limit, Real) and math.isfinite(limit) for limit in limits)
    if not finite or limits[0] >= limits[1]:
        raise InvalidValueError(
            "bounds", f"must be two finite numbers in rising order, such as (0, 120), not {bounds!r}"
        )
    low, high = (int(limit) if isinstance(limit, Integral) else float(limit) for limit in limits)
    return Domain(size, (low, high))


def _rounds_up_to(runs: int) -> tuple[int, ...]:
    """Each has four times the runs of the one before, so that a gross fault fails early."""
    return (*_rounds_up_to(runs // 4), runs) if runs // 4 >= _ROUNDS[0] else (runs,)


def _refuse_if_powerless(runs: int, claim: Claim, level: float) -> None:
    tested = runs - runs // 4
    if (most := least_epsilon(tested, 0, tested, claim.delta, FIRST_SHARE * level)) <= claim.epsilon:
        raise ValueError(
            f"{runs:,} runs can show at most ε = {most:.2f}, so this can't fail. Add runs, or lower epsilon"
        )


def _runner_for(mechanism: AnyMechanism, pair: Any) -> Runner:
    """Sequences of numbers are passed as arrays, and all else as it is. If the mechanism raises, the other is tried."""
    if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise InvalidValueError("pair", f"must be two neighbouring inputs, or None, not {show_input(pair)}")
    forms = [list(pair)]
    try:
        arrays = [np.array(data) for data in pair]
    except (ValueError, TypeError, RuntimeError):
        pass
    else:
        numeric = all(data.ndim > 0 and data.dtype.kind in "biuf" for data in arrays)
        forms.insert(0 if numeric else 1, arrays)
    runners = [Runner(mechanism, inputs) for inputs in forms]
    rejections = [sum(runner.rejected()) for runner in runners]
    best = runners[int(np.argmin(rejections))]
    if min(rejections) == 2:
        _raise_its_error(best)
    return best


def _search(
    mechanism: AnyMechanism,
    claim: Claim,
    relation: Relation | None,
    domain: Domain,
    schedule: list[tuple[int, float]],
    runs: int | None,
) -> None:
    """Every pair gets a few runs, and each round keeps the most promising of those that are left."""
    if relation is not None and relation not in MEANINGS:
        raise InvalidValueError("relation", f"must be one of {', '.join(MEANINGS)}, not {relation!r}")
    chosen = relation or guess_relation(mechanism, domain)
    notion = f'relation="{chosen}": {MEANINGS[chosen]}'
    if domain.bounds:
        notion = f"{notion.replace(', with any values,', '')}, within bounds={domain.bounds}"
    note = f"\n  The inputs are neighbours under {notion}."
    if relation is None:
        others = ", ".join(f'"{other}"' for other in MEANINGS if other != chosen)
        note = f"\n  The search took neighbours to be {notion}."
        note += f" If yours differ, give a pair, or one of the relations {others}."
    tests = [PairTest(runner, claim) for runner in _accepted(mechanism, pairs_for(mechanism, chosen, domain), notion)]
    tried, varied, moved = len(tests), False, False
    # Screening and the other rounds have half of the level each.
    screening = [(min(_SCREENING, schedule[0][0] // 4), LEVEL)]
    for total, level in screening + schedule:
        if total == schedule[-1][0]:
            tests = tests[:2]
        for test in tests:
            test.extend(total, level / 2 / len(tests))
            _fail_if_refuted(test, note)
            varied, moved = varied or not test.is_constant, moved or test.saw_a_difference
        tests = sorted(tests, key=lambda test: -test.likely_epsilon)
        if runs is None and total >= _THOROUGH:
            if not any(test.worth_more_runs for test in tests):
                break
            tests = [test for test in tests if test.worth_more_runs]
        tests = tests[: max(2, math.ceil(len(tests) / 3))]
    advice = "State the range of your values with bounds=(low, high), or give a pair on which the output changes"
    if not varied:
        raise ValueError(
            f"undecided: none of the search's {tried} pairs changed the output at all ({notion}). {advice}"
        )
    _conclude(tests[0], f"on {tried} pairs with {notion}. On the best pair,", depth=1)
    if not moved:
        _warn_undecided(
            f"none of the search's {tried} pairs changed the output's chances ({notion}). {advice}", depth=1
        )


def _accepted(mechanism: AnyMechanism, pairs: list[tuple[Any, Any]], notion: str) -> list[Runner]:
    """A made-up input that the mechanism always rejects may lie outside its domain, so it refutes nothing."""
    runners = [Runner(mechanism, pair, seed) for seed, pair in enumerate(pairs)]
    rejections = [sum(runner.rejected()) for runner in runners]
    if all(rejections):
        raise ValueError(
            f"the mechanism rejects every pair of the search ({notion}), the last with {runners[-1].error!r}. "
            "Give a pair, or another relation, size or bounds"
        ) from runners[-1].error
    if 1 in rejections:
        example = runners[rejections.index(1)]
        warnings.warn(
            f"{rejections.count(1)} of {len(pairs)} pairs were skipped, as the mechanism raises on one side, such as "
            f"{example.error!r} on {' or '.join(map(show_input, example.inputs))}. If both can occur, that is a leak",
            SkippedPairsWarning,
            stacklevel=5,
        )
    return [runner for runner, rejected in zip(runners, rejections, strict=True) if not rejected]


def _fail_if_refuted(test: PairTest, note: str = "") -> None:
    if found := test.refutation:
        found = test.plainest(found, LEVEL)
        raise AssertionError(describe(found, test.runner.inputs, test.claim) + note) from test.runner.error


def _conclude(test: PairTest, where: str, depth: int = 0) -> None:
    if test.runner.error:
        _raise_its_error(test.runner)
    if _LOG.isEnabledFor(logging.INFO):
        _LOG.info(describe_pass(test, where))
    if found := test.suspicion:
        _warn_undecided(
            f"the runs suggest an ε above {test.claim.epsilon:g}, but are too few to prove it. "
            f"Test this pair with runs={4 * len(test.sides[0]):_}\n{describe_event(found, test.runner.inputs)}",
            depth + 1,
        )


def _warn_undecided(problem: str, depth: int) -> None:
    """`depth` counts the calls between `assert_private` and this one, so that the warning names the user's line."""
    warnings.warn(f"undecided: {problem}", UndecidedWarning, stacklevel=4 + depth)


def _raise_its_error(runner: Runner) -> NoReturn:
    error = runner.error or RuntimeError("the mechanism returned an exception")
    error.add_note(
        "The mechanism raised this, when called as mechanism(data, rng) with a numpy.random.Generator for rng. "
        "If it refuses on purpose, and that is one of its outputs, return a label such as None instead."
    )
    raise error
