"""Sharing one ε between the stages of a plan."""

import math

from accounting import Release, Stage, calibrate
from privfed.engine.facts import PublicFacts

_LEAST_EPSILON = 0.05


def stage(facts: PublicFacts, name: str, rate: float, samples: int, share: float, repeats: int = 1) -> Stage:
    """A stage whose noise alone would spend about this share of ε². Calibration then scales all stages together."""
    epsilon = max(_LEAST_EPSILON, facts.epsilon * math.sqrt(share))
    multiplier = (calibrate(rate, samples, epsilon, facts.delta) or 1.0) * math.sqrt(repeats)
    return Stage((Release(name, multiplier, repeats),), rate, samples)
