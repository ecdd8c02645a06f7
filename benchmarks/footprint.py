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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "privfed", "run", "--out", folder, *sys.argv[1:]]
        started, peak = time.perf_counter(), 0
        run = subprocess.Popen(command, start_new_session=True)
        while run.poll() is None:
            peak = max(peak, resident_bytes(run.pid))
            time.sleep(0.2)
        print(f"{time.perf_counter() - started:.0f} s, {peak / 1e9:.2f} GB")
    sys.exit(run.returncode)


if __name__ == "__main__":
    main()
