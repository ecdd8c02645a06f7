"""How much of the true ε the canaries show, and how long `privfed audit` takes, for one release and for FedAvg."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from reports import Audit

ONE_RELEASE = """
method = "fedavg"
privacy = "record"
epsilon = 3
settings = { rounds = 1, local_steps = 1, sample_rate = 1.0, participation = 1.0 }
"""
BOUNDS = {"lower_epsilon": "no assumption", "ceiling_epsilon": "ceiling", "curve_epsilon": "curve"}


def cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure(name: str, flags: list[str], seeds: int) -> None:
    """Print each bound's median and range over the seeds, as shares of the PLD ε."""
    audits, started = [], cpu_seconds()
    for seed in range(seeds):
        command = [sys.executable, "-m", "privfed", "audit", *flags, "--seed", str(seed), "--json"]
        audits.append(Audit(**json.loads(subprocess.run(command, capture_output=True, check=True).stdout)))
    truth, canaries = audits[0].figure("supported_epsilon") or 1, audits[0].figure("members") or 0
    print(f"{name}: PLD ε {truth:.2f}, {canaries:,.0f} canaries, {(cpu_seconds() - started) / seeds:.0f} CPU seconds")
    for figure, words in BOUNDS.items():
        shares = sorted((audit.figure(figure) or 0) / truth for audit in audits)
        print(f"  {words}: {median(shares):.1%} ({shares[0]:.1%} to {shares[-1]:.1%})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = parser.parse_args().seeds
    with tempfile.TemporaryDirectory() as folder:
        claim = Path(folder) / "claim.toml"
        claim.write_text(ONE_RELEASE, encoding="utf-8")
        measure("one Gaussian release, ε = 3", [str(claim)], seeds)
        measure("the same with more canaries", [str(claim), "--canaries", "2000000"], seeds)
    for level, epsilon in (("record", "3"), ("record", "8"), ("client", "3")):
        flags = ["--method", "fedavg", "--privacy", level, "--epsilon", epsilon]
        measure(f"FedAvg at {level} level, ε = {epsilon}", flags, seeds)


if __name__ == "__main__":
    main()
