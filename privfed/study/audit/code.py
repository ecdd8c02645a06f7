"""The checks that execute code: a method, a step or an aggregation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from attacks.audit import Check, probe_aggregate, probe_step
from privfed.errors import InputError
from privfed.study.audit.claim import Claim
from privfed.study.audit.record import Statement
from privfed.user_code import load_object


def check_code(claim: Claim) -> Iterator[Check | Statement]:
    if claim.kind == "method":
        yield from _check_method(claim)
        return
    reference = claim.step or claim.aggregate or ""
    if not callable(function := load_object(claim.kind, reference)):
        raise InputError(f"{claim.kind}: {reference} must be a function, not {type(function).__name__}")
    if claim.noise_multiplier:
        keys = {"clip", "expected_batch", "delta", "seed", "watch_seconds"}
        options: dict[str, Any] = claim.model_dump(include=keys, exclude_none=True)
        yield from (probe_step if claim.step else probe_aggregate)(function, claim.training(), **options)


def _check_method(claim: Claim) -> Iterator[Check | Statement]:
    from privfed.study.audit.method.checks import FULL, check_method, method_statement  # these load torch
    from privfed.study.jobs import one_thread
    from privfed.study.planning import load_dataset, plan_cells

    study = claim.study()
    dataset = load_dataset(study)
    with one_thread():
        cell = plan_cells(study, dataset, references=False)[0]
        if cell.unsupported:
            raise InputError(cell.unsupported)
        yield method_statement(cell, dataset)
        effort = FULL if claim.canaries is None else replace(FULL, canaries=claim.canaries, canary_runs=None)
        yield from check_method(cell, dataset, effort, claim.observer)
