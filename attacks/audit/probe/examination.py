"""The examination of the code on one model: where its noise can be seen best, and what is said of the result."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from accounting.guarantee import format_epsilon
from accounting.statistics import ROUNDING
from attacks.audit.probe.declared import FINEST_EXCESS, Declared
from attacks.audit.probe.game import tell_apart
from attacks.audit.probe.outcome import Effort, Outcome
from attacks.audit.probe.outputs import audit_outputs
from attacks.audit.probe.pairs import Pair, Pairs
from attacks.audit.probe.recorded_noise import UnfollowedError
from attacks.audit.probe.sensitivity import is_paired
from attacks.audit.probe.subject import Subject, UndecidedError
from attacks.audit.probe.watched import WatchedAudit
from attacks.audit.verdict import Check, described

_AMPLE, _UNMOVED = 1.1, 1e-4


def examine(
    subject: Subject, declared: Declared, effort: Effort, earlier: Callable[[Pairs], Subject | None] = lambda _: None
) -> Outcome:
    """At the noise's addition if that can be watched, else at the outputs, at an `earlier` place, or at shares' sums.

    What the audited code raises is passed on.
    """
    empty = Check("noise")
    pairs = Pairs(subject, declared, _least_size(subject, declared, empty))
    _require_an_update(subject, pairs)
    outcome = _best_view(subject, declared, pairs, effort, earlier)
    outcome.noise.warnings += empty.warnings
    outcome.noise.doubts += empty.doubts
    outcome.noise.limits += empty.limits
    _summarise(outcome)
    return outcome


def _best_view(
    subject: Subject, declared: Declared, pairs: Pairs, effort: Effort, earlier: Callable[[Pairs], Subject | None]
) -> Outcome:
    outcome = Outcome(subject, declared, "where the noise is added")
    try:
        WatchedAudit(outcome, pairs, effort).run()
        return outcome
    except UnfollowedError:
        outcome = Outcome(subject, declared, "in the outputs")
    except UndecidedError as error:
        return _undecided(outcome, pairs, error)
    views, reasons = [(subject, outcome.place)], []
    if (inner := earlier(pairs)) is not None:
        # An optimiser may be so nearly linear that its outputs look affine, and only the pairing shows otherwise.
        views.insert(_is_additive(subject, declared, pairs), (inner, "in the gradient that enters the optimiser"))
    for viewed, place in views:
        try:
            found = Outcome(viewed, declared, place)
            audit_outputs(found, pairs if viewed is subject else Pairs(viewed, declared, pairs.least_size), effort)
            return found
        except UndecidedError as error:
            reasons.append(error)
    with suppress(UnfollowedError, UndecidedError):
        found = Outcome(subject, declared, "in the sum of the noise's shares")
        WatchedAudit(found, pairs, effort, in_shares=True).run()
        return found
    return _undecided(outcome, pairs, reasons[0])


def _is_additive(subject: Subject, declared: Declared, pairs: Pairs) -> bool:
    spread = float(np.std(np.subtract(*subject.runs(pairs.usual.without, 2))))
    return is_paired(subject, declared, np.full(len(subject.offset), max(spread, 1e-300)), pairs.usual)


def _undecided(outcome: Outcome, pairs: Pairs, reason: UndecidedError) -> Outcome:
    """What can't be measured may still leak so much that an attack shows it."""
    for pair in _telling(outcome.subject, pairs):
        if outcome.refute_noise(tell_apart(outcome.subject, outcome.declared, pair)):
            return outcome
    outcome.noise.doubts.append(str(reason))
    return outcome


def _telling(subject: Subject, pairs: Pairs) -> Iterator[Pair]:
    for size in dict.fromkeys([*pairs.sizes[:2], len(pairs.usual.others)]):
        yield from (pairs.of(canary, size) for canary in (subject.canaries[0], subject.canaries[-1]))


def _least_size(subject: Subject, declared: Declared, check: Check) -> int:
    """An empty batch that the code rejects is left out, since many real steps do."""
    if subject.least_size or declared.replaced:
        return subject.least_size
    subject.runs(subject.ordinary(1), 1)
    try:
        output = subject.runs([], 1)
    except Exception as error:
        check.warnings.append(
            f"On an empty batch the code raised {described(error)}. Poisson sampling draws such batches, and each must "
            "be a noisy step. The other sizes were tested."
        )
        check.limits.append("The empty batch was skipped, because the code rejects it.")
        return 1
    if np.isfinite(output).all():
        return 0
    check.doubts.append("With an empty batch the output is not finite. Every batch must give a noisy result.")
    return 1


def _require_an_update(subject: Subject, pairs: Pairs) -> None:
    seed, batches = subject.new_seed(), [pairs.usual.planted]
    outputs = subject.outputs(batches, seed)
    if not np.isfinite(outputs).all():
        raise UndecidedError("With an ordinary batch the output is not finite. Every batch must give a noisy result.")
    if not outputs.any():
        raise UndecidedError("Nothing changes. A step must update the model in place, at a rate that float32 shows.")
    if np.linalg.norm(outputs) < 4 * np.linalg.norm(subject.resolution(outputs) * (outputs != 0)):
        raise UndecidedError("The update is too small to measure in float32. Raise the step's learning rate.")
    if not subject.reloads and subject.code.reload and not np.array_equal(outputs, subject.outputs(batches, seed)):
        # The file may keep state. Importing it again each time is safe only if that makes it repeatable.
        subject.reloads = True
        subject.reloads = np.array_equal(subject.outputs(batches, seed), subject.outputs(batches, seed))


def _summarise(outcome: Outcome) -> None:
    check, worst, declared = outcome.sensitivity, outcome.worst, outcome.declared
    outcome.noise.evidence["measured"] = outcome.place
    if outcome.noise.findings:
        outcome.noise.summary = f"It was measured {outcome.place}."
    if values := dict.fromkeys(
        pair.canary.name.split()[3] for pair in outcome.unfit if not pair.canary.direction.any()
    ):
        check.warnings.append(
            f"The claim holds only for {outcome.subject.unit_name}s of ordinary size. These values make the code raise "
            f"or give a sum that is not finite, which reveals them: {', '.join(values)}."
        )
    if odd := [pair.name for pair in outcome.unfit if pair.canary.direction.any()]:
        check.warnings.append(f"The code raises, or gives a result that is not finite, with {odd[0]}.")
    if worst is None or (outcome.noise.findings and not check.findings):
        check.skip("It takes noise that passes its own check.")
        return
    if worst.estimate < _UNMOVED:
        check.doubts.append("Nothing responds to the canaries. The code must use the batch that it is given.")
        return
    stated = declared.training.noise_multiplier
    measured, most = stated / worst.estimate, stated / max(worst.least, 1e-9)
    interval = "" if worst.least == worst.most else f" (from {stated / worst.most:.4g} to {most:.4g})"
    check.summary = f"The noise multiplier measures {measured:.4g}{interval}; {stated:g} is declared."
    check.evidence |= {"noise_multiplier": measured, "noise_multiplier_at_most": most}
    # A measurement that is the declared value, within its error, says nothing new of ε.
    is_as_declared = not check.findings and worst.least <= 1 + FINEST_EXCESS and worst.most >= 1 - FINEST_EXCESS
    epsilon = declared.priced(1 if is_as_declared else worst.least if worst.least > 1 else worst.most).upper
    check.evidence["epsilon_at_measured_noise"] = epsilon
    if not is_as_declared:
        check.summary += f" With that much noise, ε would be {format_epsilon(epsilon)}."
    if not check.findings:
        check.limits.append(f"A shortfall of noise under {max(ROUNDING, 1 - 1 / worst.most):.0%} may pass.")
        if worst.most * _AMPLE < 1:
            check.warnings.append(f"There is {1 / worst.estimate:.3g} times the declared noise, which costs accuracy.")
