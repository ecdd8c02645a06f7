"""Membership inference. A larger score means "member".

Shadow signals and their membership masks are [shadows, candidates]; the target's signals are [candidates].
"""

from attacks.membership.lira import lira, lira_offline
from attacks.membership.messages import fedmia, student_logits, vector_lira
from attacks.membership.metrics import Evaluation, evaluate
from attacks.membership.rmia import rmia, rmia_offline
from attacks.membership.shadows import paired_halves
from attacks.membership.signals import label_probability, logit_margin, loss_threshold
from attacks.membership.tracing import trace_means

__all__ = [
    "Evaluation",
    "evaluate",
    "fedmia",
    "label_probability",
    "lira",
    "lira_offline",
    "logit_margin",
    "loss_threshold",
    "paired_halves",
    "rmia",
    "rmia_offline",
    "student_logits",
    "trace_means",
    "vector_lira",
]
