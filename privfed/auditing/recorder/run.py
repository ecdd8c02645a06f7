"""One run of the program under the recorder."""

import atexit
import faulthandler
import gc
import os
import runpy
import sys
from pathlib import Path
from typing import Any, NoReturn

from .accountants import Accountants
from .additions import ProgramWatcher
from .guards import Guards
from .hooks import AfterImport
from .in_pandas import watch_pandas
from .outputs import Outputs
from .places import described, place
from .randomness import Randomness
from .samples import Samples
from .session import Session
from .tape import STACK, Plan
from .watching import in_numpy, releases


class Run:
    """One run of a program, with all the recorder's watches installed around it."""

    def __init__(self, plan: Plan) -> None:
        self.session = session = Session(plan)
        imports = AfterImport()
        session.keep(in_numpy.intercepting_numpy())
        self.randomness = Randomness(session)
        self.watcher = ProgramWatcher(session, self.randomness)
        self.outputs, self._accountants = Outputs(session), Accountants(session, imports)
        self._samples, self._guards = Samples(session, self.watcher.note_draw), Guards(session, imports)
        imports.of("torch", self._watch_torch)
        imports.of("pandas", watch_pandas)
        session.keep(releases.watched_by(self.watcher))
        os._exit = lambda status: self._end("finished" if status == 0 else f"ended with status {status} at {place()}")

    def execute(self) -> NoReturn:
        plan = self.session.plan
        sys.argv = [plan.program, *plan.arguments]
        sys.path.insert(0, plan.scratch)
        try:
            if plan.flower:
                from .flower import run_app

                run_app(self.session, self.watcher, self.randomness, self.outputs)
            else:
                runpy.run_path(os.path.join(plan.scratch, plan.program), run_name="__main__")
        except SystemExit as stop:
            if stop.code not in (None, 0):
                print(stop.code if isinstance(stop.code, str) else "", file=sys.stderr)
                self._end(f"ended with status {stop.code if isinstance(stop.code, int) else 1}")
        except BaseException as error:
            self._end(f"raised {described(error)}")
        self._end("finished")

    def _watch_torch(self, torch: Any) -> None:
        try:
            from .in_torch import watch_torch

            self._guards.watch_torch(torch)
            self.outputs.watch_torch(torch, self._guards.may_write)
            watch_torch(self.session, self.watcher, self.randomness, self._samples)
        except (AttributeError, ImportError) as error:
            self.session.cannot_follow(f"torch {torch.__version__} ({error})")
            self.session.finish("unfollowed")

    def _end(self, how: str) -> NoReturn:
        session = self.session
        if how == "finished":
            atexit._run_exitfuncs()
            gc.collect()  # closes the files that the program left open
            if session.recorded is None:
                self._accountants.ask_at_the_end(session.plan.delta)
        self.watcher.note_lost_draws()
        session.finish(how)


def main(plan_file: str) -> NoReturn:
    """Run the program as a plan file says, and exit. At the plan's time limit, its stack is written out."""
    plan = Plan.read(Path(plan_file))
    with (Path(plan.out) / STACK).open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.dump_traceback_later(plan.seconds, exit=True, file=stack)
        Run(plan).execute()
