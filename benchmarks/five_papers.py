"""FedDistr, CRFed and FedL2G with default settings on digits, and against their baselines on Fashion-MNIST."""

import argparse

from harness import runs, show, tuned

SKEWED = {"data": "fashion-mnist", "clients": 20, "dirichlet_alpha": 0.1, "min_client_size": 50}
# Each method gets four candidates for its learning rate, and two for one more setting.
RATES = [0.01, 0.03, 0.1, 0.3]
PERSONAL = {"rounds": [10], "architectures": [["mlp", "mlp-wide"]], "learning_rate": RATES}


def digits() -> None:
    two_classes = {"partition": "classes"}
    for title, settings in (
        ("", {}),
        (", no diffusion", {"generator": "mean"}),
        (", null prompts", {"inversion_steps": 0}),
    ):
        show(f"two classes each: feddistr{title}", runs("feddistr", settings=settings, **two_classes))
    show("two classes each: feddistr, record, ε = 3", runs("feddistr", privacy="record", epsilons=3, **two_classes))
    show("the public split alone", runs("public"))
    for method in ("feddistr", "crfed", "fedl2g", "fedproto", "feddistill"):
        show(f"{method}, no DP", runs(method))
        for level, epsilon in (("record", 8), ("record", 3), ("client", 3)):
            show(f"{method}, {level}, ε = {epsilon}", runs(method, privacy=level, epsilons=epsilon))


def fashion() -> None:
    grids = {
        "fedavg": {"rounds": [30], "learning_rate": RATES, "local_steps": [10, 20]},
        "crfed": {"rounds": [30], "learning_rate": RATES, "local_steps": [10, 20]},
        "fedl2g": {**PERSONAL, "form": ["feature", "logit"]},
        "fedproto": {**PERSONAL, "pull_weight": [1.0, 10.0]},
        "feddistill": {**PERSONAL, "pull_weight": [0.1, 1.0]},
    }
    # With no pull, FedDistill is local training with the same models, batches and epochs.
    local = ("local", "feddistill", {**PERSONAL, "pull_weight": [0.0], "batch_size": [20, 40]})
    for title, method, grid in (*((name, name, grid) for name, grid in grids.items()), local):
        settings = tuned(method, grid, personal="architectures" in grid, **SKEWED)
        chosen = {key: value for key, value in settings.items() if len(grid[key]) > 1}
        show(f"{title} {chosen}", runs(method, settings=settings, **SKEWED))
        if method == "fedl2g":
            show("  frozen guiding vectors", runs(method, settings={**settings, "server_rate": 0}, **SKEWED))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["digits", "fashion-mnist"])
    digits() if parser.parse_args().data == "digits" else fashion()
