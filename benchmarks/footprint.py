"""Wall time and peak memory of `privfed run`, workers included. Arguments are passed on to it. Linux only."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path


def resident_bytes(session: int) -> int:
    """Summed over the run's processes, so shared libraries count once for each."""
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, StopIteration):
            if int((process / "stat").read_text().rpartition(")")[2].split()[3]) == session:
                line = next(line for line in (process / "status").read_text().splitlines() if "VmRSS" in line)
                total += 1024 * int(line.split()[1])
    return total


def measure(flags: list[str], folder: str = ".", quiet: bool = False) -> tuple[float, int]:
    """Seconds and bytes."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "privfed", "run", "--out", out, *flags]
        started, peak, output = time.perf_counter(), 0, subprocess.DEVNULL if quiet else None
        run = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output, start_new_session=True)
        while run.poll() is None:
            peak = max(peak, resident_bytes(run.pid))
            time.sleep(0.2)
    if run.returncode:
        raise SystemExit(f"privfed run {' '.join(flags)} ended with status {run.returncode}")
    return time.perf_counter() - started, peak


def main() -> None:
    seconds, peak = measure(sys.argv[1:])
    print(f"{seconds:.0f} s, {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
