"""The audit of a federated method, which is planned as one cell of a study and then replayed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from attacks.audit import Check
from privfed.auditing.claims import Claim, experiment_fields
from privfed.auditing.replay import METHOD_CHECKS
from privfed.auditing.statement import Statement
from privfed.errors import InputError
from privfed.experiment.experiment import Experiment


def check_claimed_method(claim: Claim) -> Iterator[Check | Statement]:
    """Plan the method that a claim names, then yield its statement and each of its checks."""
    from privfed.auditing.replay.checks import FULL, check_method, method_statement  # these load torch
    from privfed.auditing.replay.place import is_built_in, replaying_on
    from privfed.devices import device_named, one_thread
    from privfed.experiment.planning import load_dataset, plan_cells

    experiment, device = Experiment(**experiment_fields(claim)), device_named(claim.device or "cpu")
    dataset = load_dataset(experiment)
    with one_thread():
        cell = plan_cells(experiment, dataset, references=False)[0]
        if cell.unsupported:
            raise InputError(cell.unsupported)
        if device is not None and not is_built_in(cell):
            raise InputError("device: your own method or model is audited on the CPU alone. Leave out --device")
        yield method_statement(cell, dataset)
        effort = FULL if claim.canaries is None else replace(FULL, canaries=claim.canaries, canary_runs=None)
        with replaying_on(device):
            yield from check_method(cell, dataset, effort, claim.observer)


def unreached(checks: Sequence[Check]) -> list[Check]:
    """The checks that are missing from these, each marked as not run."""
    names = [name for name in METHOD_CHECKS if name not in {check.name for check in checks}]
    return [Check(name).skip("The audited code stopped the audit before this check.") for name in names]
