"""What results by round add to the time of a cell's own run, without its attacks and audit."""

import argparse
import time
from collections.abc import Callable
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd

from privfed import Study
from privfed.devices import one_thread
from privfed.experiment.curves import Tracker
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility

PRIVATE = {"privacy": "record", "epsilons": 3}
_TABLE = pd.DataFrame(np.random.default_rng(0).standard_normal((20_000, 9))).add_prefix("x")
RARE = {"data": _TABLE.assign(x0=_TABLE.sum(axis=1) > 5), "label_column": "x0"}
CASES: dict[str, dict[str, Any]] = {
    "fedavg": {"methods": "fedavg"},
    "fedavg, record level": {"methods": "fedavg", **PRIVATE},
    "fedavg, client level": {"methods": "fedavg", "privacy": "client", "epsilons": 3},
    "fedavg, balanced accuracy": {"methods": "fedavg", "metric": "balanced_accuracy"},
    "fedavg, AUROC of ten classes": {"methods": "fedavg", "metric": "auroc"},
    "fedavg, linear": {"methods": "fedavg", "model": "linear"},
    "fedavg, AUROC on a table of 20,000 rows": {"methods": "fedavg", **RARE},
    "fedavg, one local epoch": {"methods": "fedavg", "settings": {"local_epochs": 1, "rounds": 20}},
    "local": {"methods": "local"},
    "fedproto": {"methods": "fedproto"},
    "fedl2g": {"methods": "fedl2g"},
    "desa": {"methods": "desa"},
    "feddm": {"methods": "feddm"},
    "fedlap": {"methods": "fedlap"},
    "fedavg, convnet-small": {"methods": "fedavg", "model": "convnet-small", "settings": {"rounds": 20}},
}


def clocked(work: Callable[..., Any], total: list[float]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        started = time.process_time()
        found = work(*arguments)
        total[0] += time.process_time() - started
        return found

    return timed


def row(name: str, repeats: int) -> str:
    """The difference of two runs is noisy on a shared machine, so the curve's own calls are timed too."""
    study = Study(**{"privacy": "none", "repeats": 1, **CASES[name]})
    dataset = load_dataset(study)
    cell = plan_cells(study, dataset, references=False)[0]
    times: dict[bool, list[float]] = {False: [], True: []}
    shares = []
    measure_utility(cell, dataset)  # the first run is slower
    for by_round in (False, True) * repeats:
        own = [0.0]
        with mock.patch.multiple(Tracker, __call__=clocked(Tracker.__call__, own), curve=clocked(Tracker.curve, own)):
            started = time.process_time()
            curve = measure_utility(cell, dataset, by_round=by_round).curve
            times[by_round].append(time.process_time() - started)
        shares += [own[0] / times[True][-1]] if by_round else []
    scored = f"{len(curve)} of {curve[-1].round} | {curve[0].test_rows}"
    return f"| {name} | {scored} | {min(times[False]):.2f} s | {min(times[True]):.2f} s | {median(shares):.1%} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), metavar="CASE")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print("| cell | rounds scored | test rows | without | with | the curve's own share |\n|---|---|---|---|---|---|")
    with one_thread():
        for name in arguments.cases:
            print(row(name, arguments.repeats), flush=True)


if __name__ == "__main__":
    main()
