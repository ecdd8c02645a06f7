"""Methods that get into trouble on purpose. They talk to the test through files in the folder `notes`."""

import os
import signal
import time
from pathlib import Path

from privfed.methods.baselines.fedavg import FedAvg, FedAvgSettings


class Settings(FedAvgSettings):
    notes: str = ""


class Logged(FedAvg):
    """Logs each run with its ε, and waits at ε = 3 while the file `hold` exists."""

    Settings = Settings

    def run(self, federation):
        notes = Path(self.settings.notes)
        with (notes / "log").open("a") as log:
            log.write(f"{self.facts.epsilon}\n")
        while self.facts.epsilon == 3 and (notes / "hold").exists():
            (notes / "waiting").touch()
            time.sleep(0.05)
        return super().run(federation)


class Killed(FedAvg):
    """At ε = 3, its process is killed: once if the file `once` exists, and every time if `always` does."""

    Settings = Settings

    def run(self, federation):
        notes = Path(self.settings.notes)
        if self.facts.epsilon == 3 and ((notes / "once").exists() or (notes / "always").exists()):
            (notes / "once").unlink(missing_ok=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().run(federation)


def comparable(results):
    """Everything but the times."""
    return [cell.model_dump(exclude={"seconds"}) for cell in (*results.cells, *results.references)]
