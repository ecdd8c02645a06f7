"""The accounting check: does the arithmetic support the claimed ε?"""

from collections.abc import Mapping

from accounting.guarantee import format_epsilon
from accounting.pricing.training import EpsilonRange, Training
from accounting.validation import check_non_negative
from attacks.audit.verdict import Check, Finding

_ROUNDING = 1e-9


def check_claim(training: Training | Mapping[str, Training], epsilon: float, delta: float = 1e-5) -> Check:
    """Check a claimed ε against the arithmetic of the training that is declared. No code is run.

    Args:
        training: One run, or a run for each of several named clients who hold disjoint data.
        epsilon: The claim. It is refuted only if it is below a lower bound.
        delta: The claim's δ.

    >>> run = Training(sample_rate=0.01, noise_multiplier=4, steps=10_000)
    >>> check_claim(run, epsilon=1).verdict, check_claim(run, epsilon=0.5).verdict
    ('not refuted', 'refuted')
    """
    clients = {"": training} if isinstance(training, Training) else training
    return judge_ranges({name: run.epsilon_range(delta) for name, run in clients.items()}, epsilon)


def judge_ranges(ranges: Mapping[str, EpsilonRange], epsilon: float, subject: str | None = None) -> Check:
    """Only a claim below a lower bound is refuted. One that no upper bound supports is merely unproven."""
    epsilon, check = check_non_negative("epsilon", epsilon), Check("accounting")
    for client, found in ranges.items():
        whose, supported = f" for {client}" if client else "", format_epsilon(found.upper, 4)
        if found.lower > epsilon * (1 + _ROUNDING):
            text = (
                f"ε is at least {format_epsilon(found.lower, 4, down=True)}{whose}, above the claimed {epsilon:g}. "
                f"The claim that can be supported is {supported} ({found.reason})."
            )
            check.findings.append(Finding(text, "epsilon", subject, client=client or None, size=found.lower))
        elif found.upper > epsilon * (1 + _ROUNDING):
            check.doubts.append(
                f"The ε that can be supported{whose} is {supported} ({found.reason}). The claimed {epsilon:g} is below "
                f"that, but not below the lower bound of {format_epsilon(found.lower, 4, down=True)}. "
                f"Claim {supported}, or add noise."
            )
    worst = max(ranges.values(), key=lambda found: found.upper)
    check.summary = f"For the declared mechanism, ε is at most {format_epsilon(worst.upper, 4)} ({worst.reason})."
    check.evidence = {
        "claimed_epsilon": epsilon,
        "supported_epsilon": worst.upper,
        "least_epsilon": max(found.lower for found in ranges.values()),
        "rdp_epsilon": worst.rdp,
        "clients": [{"client": client, **found._asdict()} for client, found in ranges.items() if client],
    }
    return check
