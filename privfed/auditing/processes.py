"""Ending a process that runs a user's code."""

import os
import signal
import subprocess
from contextlib import suppress


def end_with_its_children(child: subprocess.Popen[bytes]) -> None:
    """For a process that was started in a session of its own."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
    child.kill()
