"""Time 1,000 clients at client level in privfed, pfl and Flower, each in its own environment and on one thread."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import work

from privfed import Study
from privfed.execution.ray_cluster import quiet_environment
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility

SETTINGS = {"rounds": work.ROUNDS, "local_steps": work.LOCAL_STEPS, "learning_rate": work.RATE, "clip": work.CLIP}
SETTINGS |= {"participation": work.COHORT / work.CLIENTS, "sample_rate": 1.0, "server_learning_rate": 1.0}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pfl", help="the Python of an environment with pfl and torch")
    parser.add_argument("--flower", help="the Python of an environment with flwr[simulation] and torch")
    others = {name: python for name, python in vars(parser.parse_args()).items() if python}
    fields = {"data": "fashion-mnist", "private_rows": 20 * work.CLIENTS, "clients": work.CLIENTS, "repeats": 1}
    study = Study(methods="fedavg", privacy="client", epsilons=3, settings=SETTINGS, **fields)
    dataset = load_dataset(study)
    cell, test = plan_cells(study, dataset)[0], dataset.splits.test
    started = time.perf_counter()
    accuracy = measure_utility(cell, dataset).accuracy
    seconds = time.perf_counter() - started
    print(f"privfed: {seconds:.1f} s, accuracy {accuracy:.3f}", flush=True)
    rows = dataset.splits.private[np.argsort(cell.partition.owners)].reshape(work.CLIENTS, -1)
    with tempfile.TemporaryDirectory() as folder:
        file, here = Path(folder, "data.npz"), Path(__file__).resolve().parent
        arrays = {"x": dataset.x[rows], "y": dataset.y[rows], "test_x": dataset.x[test], "test_y": dataset.y[test]}
        np.savez(file, noise_multiplier=cell.plans[0].stages[0].noise_multiplier, **arrays)
        environment = {**os.environ, **quiet_environment(Path(folder)), "PYTHONPATH": str(here)}
        environment |= {"FLWR_TELEMETRY_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        for name, python in others.items():
            run = subprocess.run(
                [python, here / f"with_{name}.py", file], env=environment, capture_output=True, text=True
            )
            if not (lines := [line for line in run.stdout.splitlines() if line.startswith('{"seconds"')]):
                raise SystemExit(f"{name} failed:\n{run.stderr[-3000:]}")
            found = json.loads(lines[0])
            print(
                f"{name}: {found['seconds'] / seconds:.1f} times as long, accuracy {found['accuracy']:.3f}", flush=True
            )


if __name__ == "__main__":
    main()
