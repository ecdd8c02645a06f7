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
    seeds, wrong = range(parser.parse_args().seeds), 0
    torch.set_num_threads(1)
    for number, control in enumerate(CONTROLS, 1):
        broken = [audit(control, "broken", seed) for seed in seeds]
        twins = Counter(audit(control, "twin", seed).verdict for seed in seeds)
        caught = Counter(check.name for found in broken for check in found.checks if check.findings)
        wrong += 2 * len(seeds) - caught[control["check"]] - twins["not refuted"]
        print(f"{number:2} {control['fault']}\n   refuted by {dict(caught)}; twin {dict(twins)}", flush=True)
    sys.exit(wrong > 0)


if __name__ == "__main__":
    main()
