"""DeSA, FedLAP-DP and FedDM on digits with default settings, beside their controls."""

import argparse
import math

from harness import mean, runs, show

FEDAVG_GRID = {"local_steps": [5, 20, 80], "learning_rate": [0.01, 0.03, 0.1, 0.3], "server_learning_rate": [1.0, 2.0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", help="MNIST images as .npz, as a second real domain beside digits")
    mnist = parser.parse_args().mnist
    bytes_a_round = mean(runs("fedavg", settings={"rounds": 1}), "bytes_sent")
    for method in ("fedlap", "feddm"):
        found = runs(method, partition="classes")
        show(f"two classes each: {method}", found)
        show("  no matching steps", runs(method, partition="classes", settings={"matching_steps": 0}))
        show("  from noise", runs(method, partition="classes", settings={"init": "noise", "image_rate": 0.3}))
        rounds = math.ceil(mean(found, "bytes_sent") / bytes_a_round)
        show(
            f"  fedavg, {rounds} rounds", runs("fedavg", FEDAVG_GRID, partition="classes", settings={"rounds": rounds})
        )
    for method in ("desa", "fedlap", "feddm"):
        show(f"{method}, no DP", runs(method))
        for epsilon in (8, 3):
            show(f"{method}, record, ε = {epsilon}", runs(method, privacy="record", epsilons=epsilon))
        show(
            f"{method}, record, ε = 8, two classes each",
            runs(method, privacy="record", epsilons=8, partition="classes"),
        )
        show(f"{method}, client, ε = 3", runs(method, privacy="client", epsilons=3))
    for title, fields in (("corruptions", {"partition": "domains"}), ("digits and MNIST", {"data": ["digits", mnist]})):
        if mnist or "data" not in fields:
            show(f"{title}: desa", runs("desa", **fields))
            show("  anchors in CE only", runs("desa", settings={"kd_weight": 0, "reg_weight": 0}, **fields))
            show("  noise for anchors", runs("desa", settings={"matching_steps": 0}, **fields))
            show("  local", runs("local", **fields))


if __name__ == "__main__":
    main()
