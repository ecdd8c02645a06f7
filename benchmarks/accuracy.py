"""Accuracy and attack strength with default settings, as means over 3 repeats."""

import argparse
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import privfed
from reports.results import Cell


def cells(**fields: Any) -> list[Cell]:
    return privfed.run(privfed.Study(**{"methods": "fedavg", "epsilons": 3, "attacks": "none", **fields})).cells


def show(title: str, values: Iterable[float | None]) -> None:
    known = [value for value in values if value is not None]
    print(f"{title:<62} {fmean(known):7.3f}  ({min(known):.3f} to {max(known):.3f})", flush=True)


def show_attacks(title: str, field: str, **fields: Any) -> None:
    attacks = [attack for cell in cells(privacy="none", **fields) for attack in cell.attacks]
    for name in fields["attacks"]:
        show(f"{title}: {name}, {field}", (getattr(attack, field) for attack in attacks if attack.name == name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adult", help="the UCI Adult table as CSV, with a header and the label column 'income'")
    adult = parser.parse_args().adult
    for method in ("fedavg", "fedprox", "scaffold", "pooled", "local"):
        for level, title in (("none", "no DP"), ("record", "record, ε = 3"), ("client", "250 clients, client, ε = 3")):
            show(f"digits, {method}, {title}", (cell.accuracy for cell in cells(methods=method, privacy=level)))
    for title, data in (
        ("Fashion-MNIST", {"data": "fashion-mnist"}),
        ("Adult", {"data": adult, "label_column": "income"}),
    ):
        for level in ("none", "record", "client") if data["data"] else ():
            show(f"{title}, fedavg, {level}", (cell.accuracy for cell in cells(privacy=level, **data)))
    show_attacks(
        "digits, 64 shadows", "auc", shadows=64, attacks=["loss", "lira", "lira-offline", "rmia", "rmia-offline"]
    )
    for data in ("digits", "fashion-mnist"):
        brief = {"data": data, "settings": {"rounds": 1}}
        show_attacks(f"{data}, mlp", "psnr", attacks=["analytic", "cosine"], **brief)
        show_attacks(f"{data}, convnet-small", "psnr", attacks=["cosine"], model="convnet-small", **brief)


if __name__ == "__main__":
    main()
