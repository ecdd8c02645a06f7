"""An audit as a test, so that a change which breaks a privacy claim fails the build."""

import os
from typing import Any

import reports
from privfed.auditing.claims import Claim
from privfed.auditing.runner import audit
from reports.audit_wording import headline

__all__ = ["assert_not_refuted"]


def assert_not_refuted(claim: Claim | str | os.PathLike[str] | None = None, **fields: Any) -> reports.Audit:
    """Audit a claim, a claim file, or the claim that `fields` make, and return the audit.

    An inconclusive audit fails too, since it may hide a broken claim. The message lists what was found.

        def test_privacy():
            assert_not_refuted(script="train.py", arguments=["--epochs", "1"], epsilon=3)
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
