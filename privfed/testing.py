"""An audit as a test, so that a change which breaks a privacy claim fails the build."""

import os
from typing import Any

import reports
from privfed.auditing.claims import Claim
from privfed.auditing.runner import audit
from reports.audit_wording import headline

__all__ = ["assert_not_refuted"]


def assert_not_refuted(claim: Claim | str | os.PathLike[str] | None = None, **fields: Any) -> reports.Audit:
    """Audit a privacy claim in a test, and fail unless the verdict is "not refuted".

    An inconclusive audit fails too, since it may hide a broken claim.

    Args:
        claim: A `Claim`, or the path of a claim file. Without it, `fields` make the claim.
        **fields: Keys of a `Claim`, such as `script="train.py"`, and `out` for a folder to write the audit to.

    Returns:
        The audit.

    Raises:
        AssertionError: With what the audit found, or left open.

    Example:
        >>> assert_not_refuted(epsilon=3, noise_multiplier=2, sample_rate=1, steps=1).verdict
        'not refuted'
    """
    __tracebackhide__ = True
    out = fields.pop("out", None)
    if isinstance(claim, str | os.PathLike):
        claim, fields = Claim.from_file(claim, **fields), {}
    result = audit(claim, out, **fields)
    if result.verdict != "not refuted":
        lines = [text for check in result.checks for text in (*(own.text for own in check.findings), *check.doubts)]
        raise AssertionError("\n  - ".join([f"{result.subject}: {result.verdict}. {headline(result)}", *lines]))
    return result
