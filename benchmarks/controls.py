"""Audit each broken mechanism of examples/controls and its twin, over many seeds."""

import argparse
import sys
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any

import torch

import privfed
from privfed.user_code import rebase
from reports import Audit

FOLDER = Path(__file__).parents[1] / "examples/controls"
TABLES = tomllib.loads((FOLDER / "controls.toml").read_text(encoding="utf-8"))
CONTROLS: list[dict[str, Any]] = TABLES["control"]


def audit(control: dict[str, Any], side: str, seed: int) -> Audit:
    own = {**control.get("claim", {}), **control[side]}
    kind = next(kind for kind in ("step", "aggregate", "method") if kind in own)
    return privfed.audit(**{**TABLES[kind], **own, kind: rebase(own[kind], FOLDER)}, seed=seed, isolate=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("numbers", type=int, nargs="*", help="the controls to run; by default all")
    arguments = parser.parse_args()
    seeds, missed, twins_in_all = range(arguments.seeds), 0, Counter[str]()
    torch.set_num_threads(1)
    for number in arguments.numbers or range(1, len(CONTROLS) + 1):
        control = CONTROLS[number - 1]
        broken = [audit(control, "broken", seed) for seed in seeds]
        twins = Counter(audit(control, "twin", seed).verdict for seed in seeds)
        caught = Counter(check.name for found in broken for check in found.checks if check.findings)
        missed, twins_in_all = missed + len(seeds) - caught[control["check"]], twins_in_all + twins
        print(f"{number:2} {control['fault']}\n   refuted by {dict(caught)}; twin {dict(twins)}", flush=True)
    alarms, undecided = twins_in_all["refuted"], twins_in_all["inconclusive"]
    print(f"{twins_in_all.total()} audits a side: {missed} faults missed, {alarms} false alarms, {undecided} undecided")
    sys.exit(missed + alarms + undecided > 0)


if __name__ == "__main__":
    main()
