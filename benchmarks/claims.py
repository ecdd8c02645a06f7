"""The papers' claims about accuracy, on 6,000 private Fashion-MNIST images with the MLP.

Each side gets the best of four learning rates on validation rows. Differences are in points, paired over five seeds.
"""

import argparse
from statistics import fmean, stdev
from typing import Any

from harness import mean, runs
from scipy import stats

from reports.results import Cell

USUAL = {"data": "fashion-mnist", "private_rows": 6000, "public_share": 0.02, "repeats": 5}
RATES = {"learning_rate": ["x0.5", "x1", "x2", "x4"]}
DISJOINT = {"partition": "classes"}


def tuned(method: str, **fields: Any) -> list[Cell]:
    return runs(method, RATES, **{**USUAL, **fields})


def compare(title: str, ours: list[Cell], theirs: list[Cell], field: str = "accuracy") -> None:
    gaps = [100 * (getattr(own, field) - getattr(other, field)) for own, other in zip(ours, theirs, strict=True)]
    margin = stats.t.ppf(0.975, len(gaps) - 1) * stdev(gaps) / len(gaps) ** 0.5
    sent = [f"{mean(cells, 'bytes_sent') / 1e6:.3g}" for cells in (ours, theirs)]
    print(
        f"{title}: {mean(ours, field):.1%} against {mean(theirs, field):.1%}, {fmean(gaps):+.1f} ± {margin:.1f}; "
        f"{sent[0]} against {sent[1]} MB",
        flush=True,
    )


def desa() -> None:
    found = {name: tuned(name, partition="domains") for name in ("desa", "local", "fedavg")}
    for other in ("local", "fedavg"):
        compare(
            f"DeSA and {other}, inter-client, five corruptions", found["desa"], found[other], "inter_client_accuracy"
        )


def fedlap() -> None:
    for title, privacy in (("no DP", {}), ("ε = 3", {"privacy": "record", "epsilons": 3})):
        found = {name: tuned(name, **DISJOINT, **privacy) for name in ("fedlap", "fedavg", "feddm")}
        for other in ("fedavg", "feddm"):
            compare(f"FedLAP and {other}, two classes each, {title}", found["fedlap"], found[other])


def feddistr() -> None:
    ours = tuned("feddistr", **DISJOINT)
    for other, rounds in (("fedavg", 50), ("scaffold", 50), ("fedavg", 5)):
        theirs = tuned(other, settings={"rounds": rounds}, **DISJOINT)
        compare(f"FedDistr and {rounds} rounds of {other}, two classes each", ours, theirs)
    compare("FedDistr and the labelled public split alone", ours, runs("public", **USUAL))


def crfed() -> None:
    for alpha in (0.01, 0.1, 0.5):
        skewed = {"clients": 10, "dirichlet_alpha": alpha, "min_client_size": 50}
        ours = tuned("crfed", settings={"rounds": 30}, **skewed)
        compare(f"CRFed and FedAvg, Dirichlet {alpha}", ours, tuned("fedavg", settings={"rounds": 30}, **skewed))
        for other in ("direct", "kde") if alpha == 0.1 else ():
            compare(
                f"  diffusion and {other}", ours, tuned("crfed", settings={"rounds": 30, "harmoniser": other}, **skewed)
            )


def fedl2g() -> None:
    def personal(method: str, **settings: Any) -> list[Cell]:
        mixed = {"architectures": ["mlp", "mlp-wide", "linear"], "rounds": 20, **settings}
        return tuned(
            method, settings=mixed, clients=10, dirichlet_alpha=0.1, min_client_size=100, tune_for="own_accuracy"
        )

    ours = personal("fedl2g", warmup_rounds=10)
    others = {
        "FedProto": personal("fedproto"),
        "FedProto predicting with its head": personal("fedproto", predict_by="head"),
        "FedDistill": personal("feddistill"),
        "local training": personal("feddistill", pull_weight=0.0),
        "frozen guiding vectors": personal("fedl2g", warmup_rounds=0, server_rate=0.0),
        "no warm-up": personal("fedl2g", warmup_rounds=0),
        "a quiz of 2 and not 10": personal("fedl2g", warmup_rounds=10, quiz_size=2),
    }
    for title, theirs in others.items():
        compare(f"FedL2G and {title}, personalised", ours, theirs, "own_accuracy")


if __name__ == "__main__":
    papers = {paper.__name__: paper for paper in (desa, fedlap, feddistr, crfed, fedl2g)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("papers", nargs="+", choices=papers)
    for name in parser.parse_args().papers:
        papers[name]()
