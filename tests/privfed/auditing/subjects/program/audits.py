from pathlib import Path

import pytest

from accounting.pricing.training import Training

HERE = Path(__file__).parent


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


def supported(*run, **options):
    """A claim with 3% to spare."""
    return 1.03 * Training(*run, **options).epsilon_range().upper


def assert_outcome(audit, outcome, words=""):
    """`outcome` is the verdict, or the name of the check that must refute."""
    said = " ".join(
        text
        for check in audit.checks
        for text in (check.summary, *(finding.text for finding in check.findings), *check.doubts, *check.warnings)
    )
    assert outcome in (audit.verdict, *(check.name for check in audit.checks if check.findings)), said
    assert words in said
