"""Every step of the declared run, one by one, for noise that is rarely skipped or that fades."""

import math
import time

import numpy as np
from scipy import special

from accounting.statistics import deviation_limits
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.noise import Noise
from attacks.audit.probe.subject import LEVEL, Subject
from attacks.audit.verdict import Check, Finding

_MOST_COPIES, _FADED = 16, 0.9


def watch_steps(subject: Subject, declared: Declared, noise: Noise, steps: int, seconds: float, check: Check) -> None:
    """Less noise alone refutes nothing, since a learning-rate schedule shrinks the signal with it."""
    canary, usable = subject.canaries[0], np.isfinite(noise.upper)
    copies = declared.batch if declared.replaced else min(_MOST_COPIES, math.ceil(8 * declared.noise_multiplier))
    spanned = np.array([subject.offset, canary.direction, *subject.by_tensor(canary.direction)[1:]]) / noise.deviation
    basis = np.linalg.qr(spanned[:, usable].T + 1e-30)[0].T
    level = LEVEL / max(1, steps)
    most_per_deviation = float(deviation_limits(1.0, usable.sum() - len(basis), level)[1])
    allowed = copies / declared.noise_multiplier / _FADED - float(special.ndtri(level / 2))
    session, deadline, watched, faded = subject.session(), time.monotonic() + seconds, 0, False
    while watched < steps and time.monotonic() < deadline:
        try:
            output = (session([canary.unit] * copies) / noise.deviation)[usable]
        except Exception as error:
            check.warnings.append(f"Step {watched + 1:,} raised {type(error).__name__}: {str(error)[:200]}")
            break
        watched += 1
        along = basis @ output
        scale = float(np.linalg.norm(output - along @ basis)) * most_per_deviation
        faded |= scale < _FADED
        if scale < _FADED and abs(along[1]) > allowed * scale:
            text = f"Step {watched:,} has at most {scale:.1%} of the first's noise, and its signal did not shrink."
            check.findings.append(Finding(text, subject=f"step {watched}", size=scale))
            return
    check.evidence["steps_watched"] = watched
    check.summary += f" It is present in each of {watched:,} steps."
    if faded:
        check.warnings.append("The update's scale falls over the steps, as with a learning-rate schedule.")
    if watched < steps:
        check.limits.append(f"Only {watched:,} of the {steps:,} steps were watched, so a rare fault may be missed.")
