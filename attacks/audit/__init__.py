"""Checks that can refute a privacy claim, and never prove one."""

from attacks.audit.bounds import clopper_pearson_epsilon, gaussian_bound
from attacks.audit.claims import check_claim
from attacks.audit.curve import curve_bound
from attacks.audit.one_run import fdp_epsilon, steinke_epsilon
from attacks.audit.one_shot import one_shot_estimate
from attacks.audit.probe.audit import probe_aggregate, probe_step
from attacks.audit.scores import check_scores
from attacks.audit.verdict import Check, Finding, overall_verdict

__all__ = [
    "Check",
    "Finding",
    "check_claim",
    "check_scores",
    "clopper_pearson_epsilon",
    "curve_bound",
    "fdp_epsilon",
    "gaussian_bound",
    "one_shot_estimate",
    "overall_verdict",
    "probe_aggregate",
    "probe_step",
    "steinke_epsilon",
]
