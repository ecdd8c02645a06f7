"""From an attack's scores to lower bounds on ε. Every choice is made on a quarter that is then set aside."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from accounting.events import Event, merge
from accounting.guarantee import format_epsilon
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.statistics import Trials, held_out_epsilon
from accounting.validation import InvalidValueError, check_delta, check_non_negative
from attacks.audit.bounds import check_alpha, clopper_pearson_epsilon, held_out_error_limits, mu_from_errors
from attacks.audit.curve import curve_bound, has_curve
from attacks.audit.one_run import fdp_epsilon, held_out_guesses, steinke_epsilon
from attacks.audit.pooling import pool_by_id
from attacks.audit.repeats import sign_of_repeats, with_telling_tie_first
from attacks.audit.verdict import Check, Finding

LEAST_SCORES = 8
_INDEPENDENT = "if the rows are independent trials"


def check_scores(
    scores: ArrayLike,
    members: ArrayLike,
    epsilon: float,
    delta: float = 1e-5,
    *,
    mechanism: Sequence[Event] = (),
    alpha: float = 0.05,
    seed: int = 0,
    ids: ArrayLike | None = None,
    average: bool = True,
) -> Check:
    """Check a claimed ε against a membership attack's scores, by the lower bounds that they give.

    Membership must have been drawn at random, and the attack fixed without seeing it. The rows must be independent
    trials: those that look like copies leave the check inconclusive. The Gaussian and f-DP bounds assume a curve that
    the claim does not state, and are only shown.

    Args:
        scores: Larger means "member".
        members: 1 for each score of a member, and otherwise 0.
        epsilon: The claim.
        delta: The claim's δ.
        mechanism: The events that are claimed, if their trade-off curve is to be tested too.
        alpha: The chance of refuting a true claim. The bounds that can refute share it.
        seed: Picks the quarter of the rows on which thresholds are chosen.
        ids: Each row's canary. Rows with the same id are pooled into one.
        average: Whether to pool them by their mean, and not by taking one at random.
    """
    epsilon, delta, events = check_non_negative("epsilon", epsilon), check_delta(delta), merge(mechanism)
    values, is_member = _columns(scores, members)
    generator = np.random.default_rng(seed)
    screening, note = generator.spawn(1)[0], None
    if ids is not None:
        if np.size(ids) != len(values):
            raise InvalidValueError("ids", "must hold one id for each score")
        values, is_member, note = pool_by_id(values, is_member, np.ravel(ids), average, screening)
    trials = Trials(values[is_member], values[~is_member])
    level = check_alpha(alpha) / (2 + has_curve(events))
    check = Check("scores", evidence={"members": len(trials.members), "non_members": len(trials.others)})
    check.warnings += [note] if note else []
    if min(len(trials.members), len(trials.others)) < LEAST_SCORES:
        check.doubts.append(
            f"It takes {LEAST_SCORES} scores a side to compute a bound, and hundreds to refute a claim."
        )
        return check
    if sign := sign_of_repeats(values, is_member, screening, ids is not None):
        check.summary = "No bound was computed: it would hold only if the rows were independent trials."
        check.doubts.append(
            f"The rows look like copies, and not like independent trials: {sign}. List each canary once, or name the "
            "canary of each row in a column 'id'."
        )
        return check
    if ids is not None:
        values, is_member = with_telling_tie_first(values, is_member, screening)
        trials = Trials(values[is_member], values[~is_member])
    choose, test = trials.held_out(generator)
    guesses = held_out_guesses(trials, generator, level)
    bounds = {
        "Clopper-Pearson": held_out_epsilon(choose, test, delta, level),
        "Steinke's one-run": steinke_epsilon(*guesses, delta, level),
    }
    judge_bounds(check, bounds, choose, test, epsilon, delta, events, level, _INDEPENDENT)
    check.evidence |= {
        "steinke_epsilon": bounds["Steinke's one-run"],
        "fdp_epsilon": fdp_epsilon(*guesses, delta, level),
        "one_run": guesses._asdict(),
        "alpha": alpha,
    }
    perfect = steinke_epsilon(guesses.canaries, guesses.canaries, guesses.canaries, delta, level)
    reach = max(check.evidence["detectable_epsilon"], perfect)
    check.evidence["detectable_epsilon"] = reach
    check.limits += [
        f"Even a perfect attack could show at most ε = {format_epsilon(reach)} with this many scores.",
        "A stronger attack may show more. Attacks on ordinary records often find nothing in a model with no noise.",
    ]
    if reach <= epsilon and not check.findings:
        check.doubts.append(
            f"These scores could not refute ε = {epsilon:g} even if they were perfect. That takes about "
            f"{-4 / 3 * np.log(level / 2) * (1 + np.exp(min(epsilon, 700))):,.2g} scores a side."
        )
    if mu_from_errors(*held_out_error_limits(_negated(choose), _negated(test), 1e-6)) > 0 and not check.findings:
        check.doubts.append("Non-members score higher than members. If the scores are losses, negate them.")
    if values.min() == values.max():
        check.doubts.append("All scores are the same, so they test nothing. Check the attack that gave them.")
    elif check.evidence["lower_epsilon"] == 0 and _is_at_chance(trials):
        check.warnings.append(
            "The scores tell members from non-members no better than chance. A broken attack looks the same, so "
            "try it on a model that was trained without noise."
        )
    return check


def judge_bounds(
    check: Check,
    bounds: dict[str, float],
    choose: Trials,
    test: Trials,
    epsilon: float,
    delta: float,
    events: Sequence[Event],
    level: float,
    assuming: str | None = None,
) -> None:
    """Enter the `bounds`, which hold for any mechanism, in the check, and the bounds under a curve beside them.

    `assuming` is a clause that says what they take on trust about the trials.
    """
    name, best = max(bounds.items(), key=lambda item: item[1])
    shown, end = format_epsilon(best, down=True), f", {assuming}." if assuming else "."
    check.summary = f"The attack shows that ε is at least {shown}, {assuming or 'with no assumption'}"
    if best > epsilon:
        text = f"By the {name} bound ε is at least {shown}, above the claimed {epsilon:g}{end}"
        check.findings.append(Finding(text, "epsilon", size=best))
    check.evidence |= {
        "lower_epsilon": best,
        "clopper_pearson_epsilon": bounds["Clopper-Pearson"],
        "detectable_epsilon": clopper_pearson_epsilon(len(test.members), 0, 0, len(test.others), delta, level),
    }
    judge_curves(check, choose, test, delta, events, level, end)


def judge_curves(
    check: Check, choose: Trials, test: Trials, delta: float, events: Sequence[Event], level: float, end: str = "."
) -> None:
    """Enter the bounds that assume a curve, and finish the check's summary with the declared mechanism's."""
    limits = held_out_error_limits(choose, test, level)
    check.evidence["gaussian_epsilon"] = gaussian_epsilon(float(mu_from_errors(*limits)), delta)
    if has_curve(events):
        curve = curve_bound(*limits, events, delta)
        shown = format_epsilon(curve.epsilon, down=True)
        check.evidence |= {"curve_epsilon": curve.epsilon, "noise_factor": curve.noise_factor}
        check.summary += f", and at least {shown} under the declared mechanism's curve"
        if curve.refutes:
            text = (
                f"The attack beats what the declared mechanism allows: the noise is at most {curve.noise_factor:.1%} "
                f"of the declared one, where ε is {shown}{end}"
            )
            check.findings.append(Finding(text, size=curve.noise_factor))
    check.summary += "."


def _negated(trials: Trials) -> Trials:
    return Trials(-trials.members, -trials.others)


def _is_at_chance(trials: Trials) -> bool:
    """Whether the AUC is within three standard errors of a half."""
    others, counts = np.sort(trials.others), (len(trials.members), len(trials.others))
    below = np.searchsorted(others, trials.members, "left") + np.searchsorted(others, trials.members, "right")
    error = np.sqrt((sum(counts) + 1) / (12 * counts[0] * counts[1]))
    return bool(abs(below.mean() / (2 * counts[1]) - 0.5) < 3 * error)


def _columns(scores: ArrayLike, members: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    scores, members = np.ravel(scores).astype(np.float64), np.ravel(members)
    if scores.shape != members.shape or not np.isin(members, (0, 1)).all():
        raise InvalidValueError("members", "must be true or false for each score")
    if np.isnan(scores).any():
        raise InvalidValueError("scores", "must not hold NaN")
    return np.nan_to_num(scores, posinf=1e308, neginf=-1e308), members == 1
