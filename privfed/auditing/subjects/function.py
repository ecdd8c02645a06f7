"""What the audits of a step and of an aggregation share: the user's function, loaded from its file."""

import io
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

from attacks.audit import Check
from attacks.audit.probe.seeding import own_generators
from attacks.audit.probe.subject import Code
from attacks.audit.watcher import intercepting
from privfed.auditing.claims import Claim
from privfed.errors import InputError
from privfed.user_code import load_object

_SLOW_IMPORT = 0.05


def options_of(claim: Claim) -> dict[str, Any]:
    """The keyword arguments that a claim gives to the checks of a step or an aggregation."""
    options: dict[str, Any] = claim.model_dump(
        include={"clip", "expected_batch", "delta", "seed", "watch_seconds", "epsilon"}, exclude_none=True
    )
    if claim.timeout:
        options["seconds"] = max(1.0, claim.timeout / 10)
    return options


def without_noise() -> list[Check]:
    """The noise and sensitivity checks, marked as skipped because the claim declares no noise."""
    return [Check(name).skip("The claim declares no noise.") for name in ("noise", "sensitivity")]


def load_function(claim: Claim) -> Code:
    """The step or aggregation that a claim names. Its file is executed."""
    with intercepting():  # generators that the file makes on import are watched too
        return _code(claim.kind, claim.step or claim.aggregate or "")


def _code(kind: str, reference: str) -> Code:
    known = set(sys.modules)
    if not callable(function := load_object(kind, reference)):
        raise InputError(f"{kind}: {reference} must be a function, not {type(function).__name__}")
    file, _, name = reference.rpartition(":")
    path = Path(file).resolve()
    modules = [vars(module) for key, module in sys.modules.items() if key.startswith("privfed_user_")]
    namespace = [module for module in modules if module["__file__"] == str(path) and module.get(name) is function][-1]
    compiled = compile(path.read_bytes(), path, "exec")
    beside = {key: getattr(sys.modules[key], "__file__", None) for key in set(sys.modules) - known}
    helpers = [key for key, own in beside.items() if own and Path(own).parent == path.parent != Path(own) != path]

    def reload() -> Code:
        for key in helpers:
            sys.modules.pop(key, None)
        fresh = {key: namespace[key] for key in ("__name__", "__file__", "__spec__", "__package__")}
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            exec(compiled, fresh)
        return Code(fresh[name], own_generators(fresh))

    started = time.process_time()
    try:
        reload()
    except Exception:
        return Code(function, own_generators(namespace))
    return Code(function, own_generators(namespace), reload if time.process_time() - started < _SLOW_IMPORT else None)
