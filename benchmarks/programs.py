"""The time and peak memory of a script's audit, over those of the script's own run."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

SCRIPT = Path(__file__).parents[1] / "examples/audits/train.py"


def measure(command: list[str], folder: str) -> tuple[float, int]:
    """Seconds, and the most bytes that the process and its children held together."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(own.memory_info().rss for own in (process, *process.children(recursive=True))))
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} ended with status {process.returncode}")
    return time.perf_counter() - started, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("epochs", type=int, nargs="*", default=[2, 20, 500], help="of 20 steps each")
    for epochs in parser.parse_args().epochs:
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(SCRIPT, folder)
            arguments = ["--epochs", str(epochs)]
            own = measure([sys.executable, SCRIPT.name, *arguments], folder)
            audit = measure(
                [sys.executable, "-m", "privfed", "audit", "--script", SCRIPT.name, "--", *arguments], folder
            )
        print(
            f"{20 * epochs:,} steps: {audit[0]:.1f} s against {own[0]:.1f} s, or {audit[0] / own[0]:.1f} times as long "
            f"({audit[0] / (4 * own[0] + 15):.0%} of 4 times plus 15 s), in {audit[1] / own[1]:.2f} times the memory",
            flush=True,
        )


if __name__ == "__main__":
    main()
