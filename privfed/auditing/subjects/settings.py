"""The audit of stated settings: whether their sampling, noise and steps give the claimed ε. No code is run."""

from attacks.audit import Check, check_claim
from privfed.auditing.claims import Claim


def check_settings(claim: Claim) -> Check:
    """The accounting check, which recomputes each party's ε from its stated settings."""
    trainings = {name: run.training() for name, run in claim.runs().items()}
    return check_claim(trainings, claim.claimed_epsilon, claim.delta)
