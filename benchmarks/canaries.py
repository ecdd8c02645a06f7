"""How much of one Gaussian release's true ε the canaries show with no assumption, through `privfed audit`."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from reports import Audit

CLAIM = """
method = "fedavg"
epsilon = 3
settings = { rounds = 1, local_steps = 1, sample_rate = 1.0, participation = 1.0 }
"""


def share(audit: Audit, name: str) -> float:
    return (audit.figure(name) or 0) / (audit.figure("supported_epsilon") or 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--privacy", default="record")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        claim = Path(folder) / "claim.toml"
        claim.write_text(CLAIM, encoding="utf-8")
        command = [sys.executable, "-m", "privfed", "audit", str(claim), "--json", "--privacy", options.privacy]
        for flags in ([], ["--canaries", "2000000"]):
            audits, started = [], time.monotonic()
            for seed in range(options.seeds):
                done = subprocess.run([*command, *flags, "--seed", str(seed)], capture_output=True, check=True)
                audits.append(Audit(**json.loads(done.stdout)))
            shown = sorted(share(audit, "lower_epsilon") for audit in audits)
            ceiling, seconds = share(audits[0], "ceiling_epsilon"), (time.monotonic() - started) / len(audits)
            print(
                f"{' '.join(flags) or 'default'}: {median(shown):.1%} of the true ε "
                f"({shown[0]:.1%} to {shown[-1]:.1%}), ceiling {ceiling:.1%}, {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
