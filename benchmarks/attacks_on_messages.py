"""Attacks on what is sent, without DP unless stated, as means over 3 repeats."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import privfed
from privfed.data.builtin import fashion_mnist
from privfed.threats import Membership
from privfed.threats.registry import ATTACKS

ON_MESSAGES = [name for name, kind in ATTACKS.items() if kind.reads and kind.game == Membership()]


def show(title: str, **fields: Any) -> None:
    figures = defaultdict(list)
    study = privfed.Study(**{"methods": "fedavg", "privacy": "none", "audit": False, **fields})
    for cell in privfed.run(study).cells:
        for attack in cell.attacks:
            found = {
                "AUC": attack.auc,
                "dB": attack.psnr,
                "exact": attack.exact_share,
                "columns": attack.columns_recovered,
            }
            found["class mean dB"] = attack.class_mean and attack.class_mean.psnr
            found["TPR at 1%"] = next((rate.tpr for rate in attack.rates if rate.fpr == 0.01), None)
            figures[cell.method, cell.privacy, attack.observer, attack.name].append(found)
    for key, runs in figures.items():
        means = (f"{name} {fmean(run[name] for run in runs):.3f}" for name in runs[0] if runs[0][name] is not None)
        print(f"{title}: {', '.join(key)}: {', '.join(means)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adult", help="the UCI Adult table as CSV, with a header and the label column 'income'")
    adult, source = parser.parse_args().adult, fashion_mnist()
    with tempfile.TemporaryDirectory() as folder:
        subset = Path(folder) / "fashion.npz"
        np.savez(subset, x=source.features.pixels[:5000], y=source.labels.codes[:5000])  # type: ignore[union-attr]
        show("5,000 Fashion-MNIST images", data=subset, attacks=["lira", "rmia", *ON_MESSAGES], shadows=8)
        show("5,000 Fashion-MNIST images", data=subset, attacks=["batch", "multi-step"], repeats=1)
    show("digits", attacks="imprint", privacy=["none", "record"], epsilons=8)
    show("digits", methods="fedlap", attacks=["synthetic-set", "nearest-record"], shadows=4)
    singles = {"least_cluster_size": 1, "clusters": 8, "inversion_steps": 100, "draws": 2}
    show("digits, one-record clusters", methods="feddistr", attacks="prompt-loss", clients=30, settings=singles)
    wide = f"{Path(__file__).parents[1]}/examples/models.py:mlp_512"
    private: dict[str, Any] = {"privacy": ["none", "record"], "epsilons": 8, "settings": {"feature_width": 512}}
    show("digits, 512 features", methods="fedl2g", attacks="warm-up", model=wide, **private)
    show("digits, 64 features", methods="fedl2g", attacks="warm-up")
    if adult:
        show("Adult", data=adult, label_column="income", attacks="analytic", repeats=1)


if __name__ == "__main__":
    main()
