"""The audits of a step and of an aggregation: the models that the code is tried on, and what stays unseen."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from accounting.pricing.training import Training
from accounting.validation import check_delta, check_non_negative, check_positive
from attacks.audit.probe.aggregate import Aggregate, Function
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.examination import examine
from attacks.audit.probe.outcome import Effort
from attacks.audit.probe.pairs import Pairs
from attacks.audit.probe.seeding import borrowed_globals, seeded_entropy
from attacks.audit.probe.subject import Code, Subject, UndecidedError
from attacks.audit.verdict import Check, described, raised
from attacks.audit.watcher import intercepting

if TYPE_CHECKING:
    from attacks.audit.probe.models import ProbeModel
    from attacks.audit.probe.step import Factory

WATCH_SECONDS, SECONDS = 10.0, 12.0


def probe_step(
    factory: "Factory | Code",
    training: Training,
    *,
    clip: float,
    expected_batch: float,
    delta: float = 1e-5,
    seed: int = 0,
    watch_seconds: float = WATCH_SECONDS,
    epsilon: float | None = None,
    model: "ProbeModel | None" = None,
    seconds: float = SECONDS,
) -> list[Check]:
    """Check the noise and the sensitivity of a private training step, by putting probes into its batches.

    Args:
        factory: `factory(model)` returns `step(x, y)`, which makes one private update of the model in place, on
            cross-entropy. It is tried on several small models.
        training: The mechanism that the step is said to be.
        clip: Its declared clip norm.
        expected_batch: Its declared mean batch size.
        delta: The claim's δ.
        seed: Seeds the batches, and the code's own generators.
        watch_seconds: The time for following one probe through the declared steps.
        epsilon: The claim. With it, less slack is given for rounding where using that would break the claim.
        model: A model of your own, which is tried first.
        seconds: The time for each of the searches.

    Returns:
        The checks "noise" and "sensitivity". Code that raises leaves them inconclusive.
    """
    from attacks.audit.probe.models import NAMES  # these load torch
    from attacks.audit.probe.step import OptimiserInput, Step

    declared = _declared(training, clip, expected_batch, delta, epsilon)
    effort = Effort(check_positive("seconds", seconds), check_non_negative("watch_seconds", watch_seconds))
    code = factory if isinstance(factory, Code) else Code(factory)

    def examine_on(own: "ProbeModel | str", effort: Effort, named: bool) -> list[Check]:
        step = Step(code, own, declared, seed)
        step.setting = f" on {step.model.name}" if named else ""

        def earlier(pairs: Pairs) -> Subject | None:
            inner = OptimiserInput(step)
            return inner if inner.is_all_that_counts([pairs.usual.planted, pairs.usual.without]) else None

        outcome = examine(step, declared, effort, earlier)
        return [outcome.noise, outcome.sensitivity]

    with _probing():
        checks = _caught(lambda: examine_on(model or NAMES[0], effort, model is not None))
        tried = [model.name if model else NAMES[0]]
        for name in NAMES[model is None :]:
            if any(check.findings or not check.ran for check in checks):
                break
            # Records are made to reach every fault on the dense model alone, so it never gets the quicker checks.
            quicker = Effort(seconds / 2, 0) if name == NAMES[0] else Effort(seconds / 8, 0, thorough=False)
            if _merge(checks, name, partial(examine_on, name, quicker, True)):
                tried.append(name)
    checks[1].evidence["models"] = tried
    if model is None:
        checks[1].limits.append("Faults of other layers, and of buffers, are unseen. --model tries your own.")
    return _with_limits(checks)


def probe_aggregate(
    function: Function | Code,
    training: Training,
    *,
    clip: float,
    expected_batch: float,
    delta: float = 1e-5,
    seed: int = 0,
    watch_seconds: float = WATCH_SECONDS,
    epsilon: float | None = None,
    seconds: float = SECONDS,
) -> list[Check]:
    """Check the noise and the sensitivity of a private aggregation, by putting probes among its clients.

    `function(updates, sizes)` returns a noisy sum or mean of clients' updates, each a list of arrays. The other
    arguments, and the result, are those of `probe_step`.
    """
    declared = _declared(training, clip, expected_batch, delta, epsilon)
    effort = Effort(check_positive("seconds", seconds), check_non_negative("watch_seconds", watch_seconds))
    code = function if isinstance(function, Code) else Code(function)

    def run() -> list[Check]:
        outcome = examine(Aggregate(code, declared, seed), declared, effort)
        return [outcome.noise, outcome.sensitivity]

    with _probing():
        return _with_limits(_caught(run))


def _declared(training: Training, clip: float, expected_batch: float, delta: float, epsilon: float | None) -> Declared:
    check_positive("noise_multiplier", training.noise_multiplier)
    batch = check_positive("expected_batch", expected_batch)
    return Declared(training, check_positive("clip", clip), batch, check_delta(delta), epsilon)


@contextmanager
def _probing() -> Iterator[None]:
    with borrowed_globals(), seeded_entropy(), intercepting(), warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def _caught(run: Callable[[], list[Check]]) -> list[Check]:
    try:
        return run()
    except UndecidedError as reason:
        doubt = str(reason)
    except (Exception, SystemExit) as error:
        doubt = raised(error)
    return [Check("noise", doubts=[doubt]), Check("sensitivity").skip("The code gave no result to measure.")]


def _merge(checks: list[Check], name: str, run: Callable[[], list[Check]]) -> bool:
    """Add what an extra model shows. False if the code rejects it, or nothing can be measured on it."""
    try:
        found = run()
    except UndecidedError as reason:
        checks[1].limits.append(f"Skipped {name}. {reason}")
        return False
    except (Exception, SystemExit) as error:
        checks[1].limits.append(f"Skipped {name}, on which the code raised {described(error)}.")
        return False
    for place, check in enumerate(found):
        if check.findings:
            check.warnings, check.limits = checks[place].warnings, checks[place].limits
            checks[place] = check
    if not any(check.findings for check in found) and (not found[1].ran or "noise_multiplier" not in found[1].evidence):
        checks[1].limits.append(f"Skipped {name}. {' '.join(doubt for check in found for doubt in check.doubts)}")
        return False
    checks[1].doubts += found[1].doubts
    return True


def _with_limits(checks: list[Check]) -> list[Check]:
    noise, sensitivity = checks
    noise.limits.append("A guessable generator, or a constant seed set when the file is imported, is unseen.")
    sensitivity.limits.append("The clip norm and the divisor are unseen: only their ratio to the noise shows.")
    return checks
