"""The checks that execute code: a method, a step or an aggregation."""

from collections.abc import Iterator

from attacks.audit import Check
from privfed.auditing.claims import Claim
from privfed.auditing.statement import Statement
from privfed.auditing.subjects.aggregate import check_aggregate
from privfed.auditing.subjects.method import check_claimed_method
from privfed.auditing.subjects.step import check_step


def check_code(claim: Claim) -> Iterator[Check | Statement]:
    """Run the checks of the method, step or aggregation that a claim names, and yield each as it ends."""
    if claim.kind == "method":
        yield from check_claimed_method(claim)
    elif claim.kind == "step":
        yield from check_step(claim)
    else:
        yield from check_aggregate(claim)
