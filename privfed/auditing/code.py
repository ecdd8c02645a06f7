"""The checks that execute code: a method, a step or an aggregation."""

from collections.abc import Iterator
from dataclasses import replace

from attacks.audit import Check
from privfed.auditing.claim import Claim, experiment_fields
from privfed.auditing.record import Statement
from privfed.auditing.subjects.function import check_function
from privfed.errors import InputError
from privfed.experiment.experiment import Experiment


def check_code(claim: Claim) -> Iterator[Check | Statement]:
    if claim.kind == "method":
        yield from _check_method(claim)
    else:
        yield from check_function(claim)


def _check_method(claim: Claim) -> Iterator[Check | Statement]:
    from privfed.auditing.replay.checks import FULL, check_method, method_statement  # these load torch
    from privfed.devices import one_thread
    from privfed.experiment.planning import load_dataset, plan_cells

    experiment = Experiment(**experiment_fields(claim))
    dataset = load_dataset(experiment)
    with one_thread():
        cell = plan_cells(experiment, dataset, references=False)[0]
        if cell.unsupported:
            raise InputError(cell.unsupported)
        yield method_statement(cell, dataset)
        effort = FULL if claim.canaries is None else replace(FULL, canaries=claim.canaries, canary_runs=None)
        yield from check_method(cell, dataset, effort, claim.observer)
