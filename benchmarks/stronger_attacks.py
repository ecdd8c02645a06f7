"""The attacks that run only when named, on FedAvg with default settings, as means over 3 repeats."""

import argparse
from collections.abc import Callable
from typing import Any

import privfed
from reports import wording
from reports.summary import sections

WITH_DP: dict[str, Any] = {"privacy": ["none", "record"], "epsilons": 8}


def show(title: str, **fields: Any) -> None:
    study = privfed.Study(**{"methods": "fedavg", "privacy": "none", "audit": False, "references": False, **fields})
    for point in sections(privfed.run(study, workers=1))[0].series[0].points:
        for attack in point.attacks:
            exactly = "" if (share := attack.mean("columns_recovered")) is None else f" ({share:.1%})"
            figure = f"{attack.first.name}: {wording.outcome(attack)}{exactly}"
            print(f"{title}, {wording.epsilon_label(point)}: {figure}", flush=True)


def tableak(adult: dict[str, Any]) -> None:
    if adult:
        show("Adult", attacks=["tableak", "batch"], **adult, **WITH_DP)


def spear(adult: dict[str, Any]) -> None:
    show("digits", attacks="spear", **WITH_DP)
    if adult:
        show("Adult", attacks="spear", **adult, **WITH_DP)


def source(adult: dict[str, Any]) -> None:
    show("digits", attacks="source", **WITH_DP)
    show("digits, Dirichlet(0.5) clients", attacks="source", partition="dirichlet", **WITH_DP)
    if adult:
        show("3,000 Adult rows", attacks="source", private_rows=3000, **adult, **WITH_DP)


def attribute(adult: dict[str, Any]) -> None:
    for column in ("marital-status", "occupation") if adult else ():
        named = {"attacks": "attribute", "attack_settings": {"attribute": {"column": column}}}
        show(f"3,000 Adult rows, {column}", private_rows=3000, **named, **adult, **WITH_DP)


PARTS: dict[str, Callable[[dict[str, Any]], None]] = {
    part.__name__: part for part in (tableak, spear, source, attribute)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--adult", help="the UCI Adult table as CSV, with a header and the label column 'income'")
    parser.add_argument("--only", choices=PARTS)
    given = parser.parse_args()
    for name in [given.only] if given.only else PARTS:
        PARTS[name]({"data": given.adult, "label_column": "income"} if given.adult else {})


if __name__ == "__main__":
    main()
