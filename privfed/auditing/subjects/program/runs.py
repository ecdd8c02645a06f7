"""Starting the program under the recorder, and collecting what it leaves."""

import logging
import os
import re
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from privfed.auditing.processes import end_with_its_children
from privfed.auditing.recorder import tape
from privfed.auditing.recorder.links import make_own
from privfed.auditing.recorder.places import is_users
from privfed.auditing.recorder.tape import Plan, Tape
from privfed.auditing.subjects.program.data_file import Change, DataFile
from privfed.auditing.subjects.program.outputs import Outputs, outputs_of
from privfed.auditing.subjects.program.scratch import Scratch
from privfed.auditing.subjects.program.subject import DATA, Program
from privfed.errors import InputError

MOST_TAPE_BYTES = 2 * 10**9
_LAST_LINES, _GRACE, _SECONDS_BETWEEN_LINES = 8, 10, 10
_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "FLWR_TELEMETRY_ENABLED": "0",
    "HF_HUB_OFFLINE": "1",
    "MPLBACKEND": "Agg",
    "PYTHONDONTWRITEBYTECODE": "1",
    "PYTHONHASHSEED": "0",
    "TQDM_DISABLE": "1",
    "WANDB_MODE": "disabled",
}
_log = logging.getLogger("privfed")


@dataclass(frozen=True)
class Run:
    """What one run of a program left behind.

    `ending` is "finished", "stopped" by its plan, "diverged" from the tape, or says how the program failed.
    """

    plan: Plan
    tape: Tape
    ending: str
    last_lines: list[str]
    outputs: Outputs
    seconds: float

    @property
    def has_failed(self) -> bool:
        return self.ending not in ("finished", "stopped", "diverged")


class Runner:
    """The starter of a program under the recorder.

    Every run starts from a fresh copy at the same path, so that paths that it prints or saves are the same.
    """

    def __init__(self, program: Program, folder: Path) -> None:
        self.program, self._folder, self._count = program, folder, 0
        self._python, self.scratch = program.interpreter(), Scratch(program.folder, folder / "copy")
        self.data = DataFile.read(program.data, program.label_column) if program.data else None
        self._data_copy = self._place_of_data()
        flower = program.flower()
        if flower:
            flower["config"] = {k: self._argument(v) if isinstance(v, str) else v for k, v in flower["config"].items()}
        self.plan = Plan(
            program=program.path.resolve().name,
            arguments=[self._argument(argument) for argument in program.arguments],
            original=str(program.folder),
            scratch=str(self.scratch.folder),
            root=str(self.scratch.root),
            seed=program.seed,
            delta=program.delta,
            seconds=program.timeout,
            most_steps=program.replay_steps,
            most_bytes=MOST_TAPE_BYTES,
            flower=flower,
            is_client_level=program.is_client_level,
            rows=self.data.rows if self.data else None,
        )

    def run(self, title: str, base: Plan, change: Change | None = None, **changes: Any) -> Run:
        self._count += 1
        out = self._folder / f"run-{self._count}"
        (out / "tmp").mkdir(parents=True)
        plan = replace(base, out=str(out), **changes)
        plan.write(out / "plan.json")
        self.scratch.renew()
        self._lay_out_data(change)
        self.scratch.remember()
        started = time.monotonic()
        status = self._execute(title, out, plan.seconds)
        found, seconds = Tape(out), time.monotonic() - started
        ending = found["end"][0]["how"] if found["end"] else _sudden_end(out, status, seconds, plan.seconds)
        with (out / "log.txt").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 8000))
            lines = [_plain(line) for line in log.read().decode(errors="replace").splitlines() if line.strip()]
        outputs = outputs_of(found, self.scratch, has_finished=ending == "finished")
        return Run(plan, found, ending, lines[-_LAST_LINES:], outputs, seconds)

    def _execute(self, title: str, out: Path, seconds: float) -> int:
        command = [self._python, str(Path(tape.__file__).with_name("launch.py")), str(out / "plan.json")]
        paths = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
        environment = {**os.environ, **_ENVIRONMENT, "TMPDIR": str(out / "tmp"), "PYTHONPATH": os.pathsep.join(paths)}
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "env": environment}
        _log.info("%s", title)
        with (out / "log.txt").open("wb") as log:
            try:
                child = subprocess.Popen(
                    command, stdout=log, cwd=self.scratch.folder, start_new_session=True, **streams
                )
            except OSError as error:
                raise InputError(f"python: can't start {self._python}: {error.strerror}") from None
        started = time.monotonic()
        try:
            while child.poll() is None and (left := started + seconds + _GRACE - time.monotonic()) > 0:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(min(left, _SECONDS_BETWEEN_LINES))
                    break
                _log.info(
                    "%s: %.0f s, %s noisy steps", title, time.monotonic() - started, f"{tape.steps_so_far(out):,}"
                )
        finally:
            end_with_its_children(child)
        return child.wait()

    def _place_of_data(self) -> Path | None:
        if self.data is None:
            return None
        path = Path(os.path.abspath(self.data.path))
        path = path.parent.resolve() / path.name
        return self.scratch.inside(path) or self.scratch.root / "privfed-data" / path.name

    def _lay_out_data(self, change: Change | None) -> None:
        if self.data is None or self._data_copy is None:
            return
        make_own(self._data_copy.parent, self.scratch.root)
        self._data_copy.parent.mkdir(parents=True, exist_ok=True)
        self._data_copy.unlink(missing_ok=True)
        if change is None:
            self._data_copy.symlink_to(self.data.path.resolve())
        else:
            self.data.write(self._data_copy, change)

    def _argument(self, argument: str) -> str:
        """Paths are those that the user's shell would find, and lead into the copy where there is one."""
        flag, sign, value = argument.partition("=") if argument.startswith("-") else ("", "", argument)
        if DATA in argument:
            return argument.replace(DATA, str(self._data_copy))
        is_named = value.startswith(os.sep) or (("." in value or os.sep in value) and os.path.exists(value))
        if not is_named or (not value.startswith(os.sep) and (self.program.folder / value).exists()):
            return argument
        path = Path(os.path.realpath(value))
        if self.data and path == self.data.path.resolve():
            return f"{flag}{sign}{self._data_copy}"
        return f"{flag}{sign}{self.scratch.inside(path) if path.is_relative_to(self.program.folder) else path}"


def _sudden_end(out: Path, status: int, seconds: float, limit: float) -> str:
    stack = (out / tape.STACK).read_text(errors="replace") if (out / tape.STACK).exists() else ""
    frames = [(file, line) for file, line in re.findall(r'File "(.*)", line (\d+)', stack) if is_users(file)]
    where = f", and stood at {Path(frames[0][0]).name}, line {frames[0][1]}" if frames else ""
    if seconds >= limit:
        return f"did not finish in {limit:g} s{where}. Raise --timeout if it is only slow"
    return f"ended with status {status}{where}"


def _plain(line: str) -> str:
    """The program's text must not steer the user's terminal."""
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]", "", line)[:300]
