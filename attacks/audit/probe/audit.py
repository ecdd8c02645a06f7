"""The order of the probe's checks, and what they can't see."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from accounting.guarantee import format_epsilon
from accounting.training import Training
from accounting.validation import check_delta, check_non_negative, check_positive
from attacks.audit.probe.aggregate import Aggregate, Function
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.noise import measure_noise
from attacks.audit.probe.sensitivity import measure_sensitivity
from attacks.audit.probe.subject import Subject, UndecidedError, borrowed_globals
from attacks.audit.probe.watch import watch_steps
from attacks.audit.verdict import Check, raised

if TYPE_CHECKING:
    from attacks.audit.probe.step import Factory

WATCH_SECONDS = 5.0
_LARGEST_BATCH = 4096


def probe_step(
    factory: "Factory",
    training: Training,
    *,
    clip: float,
    expected_batch: float,
    delta: float = 1e-5,
    seed: int = 0,
    watch_seconds: float = WATCH_SECONDS,
) -> list[Check]:
    """`factory(model)` returns `step(x, y)`: one private, plain-SGD update of the model in place, on cross-entropy."""
    from attacks.audit.probe.step import Step  # loads torch

    clip, replaced = check_positive("clip", clip), training.neighbours == "replace-one"
    checks = _probe(lambda: Step(factory, clip, replaced, seed), training, expected_batch, delta, watch_seconds)
    checks[-1].limits.append("Only a small dense model was tried, so faults of other layers and buffers are unseen.")
    return checks


def probe_aggregate(
    function: Function,
    training: Training,
    *,
    clip: float,
    expected_batch: float,
    delta: float = 1e-5,
    seed: int = 0,
    watch_seconds: float = WATCH_SECONDS,
) -> list[Check]:
    """`function(updates, sizes)` returns a noisy sum or mean of clients' updates, each a list of arrays."""
    clip = check_positive("clip", clip)
    return _probe(lambda: Aggregate(function, clip, seed), training, expected_batch, delta, watch_seconds)


def _probe(
    make: Callable[[], Subject], training: Training, expected_batch: float, delta: float, watch_seconds: float
) -> list[Check]:
    check_delta(delta), check_non_negative("watch_seconds", watch_seconds)
    batch, replaced = (
        max(1, round(check_positive("expected_batch", expected_batch))),
        training.neighbours == "replace-one",
    )
    multiplier = check_positive("noise_multiplier", training.noise_multiplier)
    declared = Declared(multiplier, batch if replaced else min(batch, _LARGEST_BATCH), replaced)
    noise_check, sensitivity = Check("noise"), Check("sensitivity")
    running, most = noise_check, None
    with borrowed_globals(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        subject = make()
        try:
            if noise := measure_noise(subject, declared, noise_check):
                running = sensitivity
                most = measure_sensitivity(subject, declared, noise, sensitivity)
                if sensitivity.verdict == "not refuted":
                    running = noise_check
                    watch_steps(subject, declared, noise, training.steps, watch_seconds, noise_check)
        except UndecidedError as reason:
            running.doubts.append(str(reason))
        except (Exception, SystemExit) as error:
            running.doubts.append(raised(error))
    if most is not None:
        measured = replace(training, noise_multiplier=sensitivity.evidence["noise_multiplier"]).epsilon_range(delta)
        sensitivity.evidence["epsilon_at_measured_noise"] = measured.upper
        sensitivity.summary += f" At the measured one, ε would be {format_epsilon(measured.upper)}."
    elif sensitivity.verdict == "not refuted":
        sensitivity.doubts.append("It was not measured, because that takes noise that passes its own check.")
    noise_check.limits.append("A guessable generator, or a constant seed set when the file is imported, is unseen.")
    sensitivity.limits.append("The clip norm and the divisor are unseen: only their ratio to the noise shows.")
    return [noise_check, sensitivity]
