"""The audit of a user's training step, which makes one private update of a model."""

from attacks.audit import Check, probe_step
from privfed.auditing.claims import Claim
from privfed.auditing.subjects.function import load_function, options_of, without_noise
from privfed.errors import InputError


def check_step(claim: Claim) -> list[Check]:
    """The noise and sensitivity checks of the step that a claim names, on the claim's own model if it has one."""
    code, options = load_function(claim), options_of(claim)
    if claim.input_shape and not claim.model:
        raise InputError("input_shape: it is the shape of a record for your own model. Give --model, or remove it")
    if claim.model:
        from privfed.auditing.subjects.own_model import own_model  # loads torch

        options["model"] = own_model(claim.model, claim.input_shape)
    if not claim.noise_multiplier:
        return without_noise()
    return probe_step(code, claim.training(), **options)
