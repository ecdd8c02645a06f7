"""The papers' claims about accuracy, each in its authors' comparison at a small scale.

Both sides have ConvNets, the same clients and rounds, and the best of four candidates on validation rows.
"""

import argparse
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

from sides import Bench, after, auc_of, chosen, compare, inter_client_accuracy, own_accuracy

MODELS = Path(__file__).resolve().parents[1] / "examples" / "papers" / "models.py"
MIXED = ["model", f"{MODELS}:small_alexnet"]
RATES = {"learning_rate": ["x0.1", "x0.3", "x1", "x3"]}
BOTH_RATES = {"learning_rate": ["x0.5", "x2"], "image_rate": ["x0.5", "x2"]}
CLASS_PAIRS = [[5, 6], [1, 2], [0, 8], [9, 3], [4, 7]]
ROUNDS = 20


def desa(bench: Bench) -> None:
    """Five clients with a domain each, whose models alternate between two architectures."""
    side = partial(bench.side, partition="domains")
    usual = {"rounds": ROUNDS, "local_epochs": 1, "batch_size": 32}
    mixed = usual | {"architectures": MIXED}
    own = {"shared_draws": False, "ipc": 10}
    ours = side("desa", mixed | own, RATES)
    others = {
        "local training": side("feddistill", mixed | {"pull_weight": 0.0}, RATES),
        "FedHe": side("fedhe", mixed, RATES),
        "FedProto": side("fedproto", mixed, RATES),
        "FedAvg with one architecture": side("fedavg", usual, RATES),
    }
    for title, theirs in others.items():
        compare(f"DeSA and {title}, on other clients' domains", ours, theirs, inter_client_accuracy)
    attacked = partial(side, grid=None, attacks=["lira", "synthetic-set"], shadows=4)
    theirs = attacked("fedavg", usual | chosen(others["FedAvg with one architecture"]))
    ours = attacked("desa", mixed | own | chosen(ours))
    compare("LiRA's AUC on DeSA's models and on FedAvg's", ours, theirs, auc_of("lira"))
    print(f"  on DeSA's synthetic sets: {fmean(map(auc_of('synthetic-set'), ours)):.1%}", flush=True)


def fedlap(bench: Bench) -> None:
    """Five clients with the authors' pairs of classes. FedAvg has their five epochs and cosine rate."""
    usual = {"rounds": 8, "batch_size": 64}
    for title, privacy, optimiser in (
        ("ε = 3", {"privacy": "record", "epsilons": 3}, {}),
        ("no DP", {}, {"momentum": 0.9, "weight_decay": 1e-4}),
    ):
        side = partial(bench.side, client_classes=CLASS_PAIRS, **privacy)
        ours = side("fedlap", usual, BOTH_RATES)
        fedavg = side("fedavg", usual | {"local_epochs": 5, "learning_rate_schedule": "cosine"} | optimiser, RATES)
        compare(f"FedLAP and FedAvg, {title}", ours, fedavg)
        compare("  after 2 rounds", ours, fedavg, after(2))
        compare(f"FedLAP and FedDM, {title}", ours, side("feddm", _feddm(usual["rounds"], bool(privacy)), BOTH_RATES))


def _feddm(rounds: int, is_private: bool) -> dict[str, Any]:
    """Its preset's matching steps under DP, shared out over more rounds."""
    return {"rounds": rounds} | ({"matching_steps": 240 // rounds} if is_private else {})


def feddistr(bench: Bench) -> None:
    """Five disentangled clients. The claim is that one round matches many."""
    side = partial(bench.side, client_classes=CLASS_PAIRS)
    ours = side("feddistr", {}, RATES)
    for other in ("fedavg", "scaffold"):
        theirs = side(other, {"rounds": ROUNDS, "local_epochs": 1, "batch_size": 32}, RATES)
        compare(f"FedDistr and {ROUNDS} rounds of {other}", ours, theirs)
    compare("FedDistr and the labelled public split alone", ours, side("public", {}, None))


def crfed(bench: Bench) -> None:
    """Ten clients under Dirichlet partitions. Half of CRFed's candidates have each of the authors' two orders."""
    usual = {"rounds": ROUNDS, "local_epochs": 1, "batch_size": 16}
    both_orders = {"indicator": ["easy-first", "hard-first"], "learning_rate": ["x0.3", "x1"]}
    for alpha in (0.1, 0.5, 0.01):
        side = partial(bench.side, clients=10, dirichlet_alpha=alpha, min_client_size=30)
        ours, fedavg = side("crfed", usual, both_orders), side("fedavg", usual, RATES)
        compare(f"CRFed and FedAvg, Dirichlet {alpha}", ours, fedavg)
        compare("  after 5 rounds", ours, fedavg, after(5))
        if alpha == 0.1:
            compare("  and FedIR", ours, side("fedir", usual, RATES))
            for other in ("direct", "kde"):
                compare(f"  diffusion and {other}", ours, side("crfed", usual | {"harmoniser": other}, both_orders))


def fedl2g(bench: Bench) -> None:
    """Twenty clients under Dirichlet 0.1, with mixed models whose heads read pooled features."""
    side = partial(bench.side, clients=20, dirichlet_alpha=0.1, min_client_size=40, tune_for="own_accuracy")
    always_pooled = {"rounds": ROUNDS, "local_epochs": 1, "batch_size": 10, "architectures": MIXED}
    usual = always_pooled | {"pooled_head": True}
    ours = side("fedl2g", usual | {"warmup_rounds": 5, "quiz_size": 10}, RATES)
    for other in ("fedproto", "feddistill"):
        compare(f"FedL2G and {other}", ours, side(other, usual, RATES), own_accuracy)
    for other in ("fedgh", "fedgen", "fedmrl"):
        compare(f"FedL2G and {other}", ours, side(other, always_pooled, RATES), own_accuracy)
    alone = side("feddistill", usual | {"pull_weight": 0.0}, RATES)
    compare("FedL2G and local training", ours, alone, own_accuracy)
    for title, change in (("no warm-up", {"warmup_rounds": 0}), ("a quiz of 2", {"quiz_size": 2})):
        settings = usual | {"warmup_rounds": 5, "quiz_size": 10} | chosen(ours) | change
        compare(f"FedL2G and itself with {title}", ours, side("fedl2g", settings, None), own_accuracy)


if __name__ == "__main__":
    papers = {paper.__name__: paper for paper in (desa, fedlap, feddistr, crfed, fedl2g)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("papers", nargs="+", choices=papers)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/claims"),
        help="keeps finished sides; empty it when code changes",
    )
    parser.add_argument("--workers", type=int, help="by default one for each core")
    arguments = parser.parse_args()
    for name in arguments.papers:
        papers[name](Bench(arguments.out, arguments.workers))
