"""The audit of a user's aggregation, which turns clients' updates into a noisy sum or mean."""

from attacks.audit import Check, probe_aggregate
from privfed.auditing.claims import Claim
from privfed.auditing.subjects.function import load_function, options_of, without_noise


def check_aggregate(claim: Claim) -> list[Check]:
    """The noise and sensitivity checks of the aggregation that a claim names."""
    code = load_function(claim)
    if not claim.noise_multiplier:
        return without_noise()
    return probe_aggregate(code, claim.training(), **options_of(claim))
