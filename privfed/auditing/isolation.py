"""Running a user's code in a process of its own, so that a hang or a crash ends in a verdict."""

import faulthandler
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, NoReturn

from attacks.audit import Check, Finding
from attacks.audit.verdict import is_users_file, raised
from privfed.auditing.claims import Claim
from privfed.auditing.code import check_code
from privfed.auditing.processes import end_with_its_children
from privfed.auditing.statement import Statement
from privfed.errors import InputError
from privfed.user_code import LoadError

_FUNCTION_SECONDS, _METHOD_SECONDS, _GRACE_SECONDS = 120, 180, 10
_CANARIES_A_SECOND = 1000
_CLAIM, _ANSWERS, _STACK = "claim.json", "answers.jsonl", "stack.txt"
_EXECUTION = "execution"


def time_limit(claim: Claim) -> float:
    """The seconds that a claim's code may run for: its own `timeout`, or a default for its kind."""
    if claim.timeout:
        return claim.timeout
    if claim.kind == "method":
        return _METHOD_SECONDS + (claim.canaries or 0) / _CANARIES_A_SECOND
    return _FUNCTION_SECONDS + (claim.watch_seconds or 0)


def run_isolated(claim: Claim) -> Iterator[Check | Statement]:
    """This is no sandbox: the code can do all that its user can."""
    with tempfile.TemporaryDirectory(prefix="privfed-audit-") as name:
        folder, started = Path(name), time.monotonic()
        (folder / _CLAIM).write_text(claim.model_dump_json(exclude_none=True), encoding="utf-8")
        (folder / _ANSWERS).touch()
        (folder / _STACK).touch()
        status = _run_child(folder, time_limit(claim) + _GRACE_SECONDS)
        lines = (folder / _ANSWERS).read_text(encoding="utf-8").split("\n")[:-1]
        stack = (folder / _STACK).read_text(encoding="utf-8", errors="replace")
    for kind, value in map(json.loads, lines):
        if kind == "finished":
            return
        if kind == "bad input":
            raise InputError(value)
        yield Statement(**value) if kind == "statement" else _check(value)
    if time.monotonic() - started < time_limit(claim):
        doubt = f"The audited code ended its process with status {status}{_place(stack)}. Fix that, and audit it again."
    else:
        doubt = f"The audited code did not finish in {time_limit(claim):g} s{_place(stack)}."
        doubt += " Raise --timeout if it is only slow."
    yield Check(_EXECUTION, doubts=[doubt])


def _run_child(folder: Path, seconds: float) -> int:
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(Path(__file__).parents[2])]
    environment = {"OMP_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    # What the code prints goes to standard error, or it would spoil --json.
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2, env=environment, start_new_session=True)
    try:
        with suppress(subprocess.TimeoutExpired):
            child.wait(seconds)
    finally:
        end_with_its_children(child)
    return child.wait()


def _check(fields: dict[str, Any]) -> Check:
    return Check(**{**fields, "findings": [Finding(**finding) for finding in fields["findings"]]})


def _place(stack: str) -> str:
    frames = [(path, line) for path, line in re.findall(r'File "(.*)", line (\d+)', stack) if is_users_file(path)]
    return f", and stood at {Path(frames[0][0]).name}, line {frames[0][1]}" if frames else ""


def _serve(folder: Path) -> None:
    leave = os._exit
    claim = Claim(**json.loads((folder / _CLAIM).read_text(encoding="utf-8")))
    with (folder / _ANSWERS).open("w", encoding="utf-8") as answers, (folder / _STACK).open("w") as stack:

        def answer(kind: str, value: object = None) -> None:
            print(json.dumps([kind, value], default=lambda number: number.item()), file=answers, flush=True)

        def traced_exit(status: int) -> NoReturn:
            faulthandler.dump_traceback(stack)
            leave(status)

        os._exit = traced_exit
        faulthandler.enable(stack)
        faulthandler.dump_traceback_later(time_limit(claim), exit=True, file=stack)
        try:
            for part in check_code(claim):
                answer("check" if isinstance(part, Check) else "statement", asdict(part))
        except (Exception, SystemExit) as error:
            if isinstance(error, InputError) and not isinstance(error, LoadError):
                answer("bad input", str(error))
            cause = error.__cause__ if isinstance(error, LoadError) else None
            answer("check", asdict(Check(_EXECUTION, doubts=[raised(cause or error)])))
        answer("finished")
    sys.stdout.flush()
    leave(0)  # threads that the audited code left running must not hold the process


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
