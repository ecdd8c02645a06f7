"""How the attacks on class vectors fade as a client's classes grow, as means over 3 repeats on digits."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from harness import runs

from attacks.inversion import psnr
from privfed import Study
from privfed.experiment.planning import load_dataset
from privfed.threats.games.one_class import OneClass
from reports.results import AttackResult

METHODS, SIZES, TRIALS = ("fedproto", "feddistill", "fedl2g"), (1, 2, 4, 8, 16, 32, 64), 20
WIDE_MODEL = f"{Path(__file__).parents[1]}/examples/models.py:mlp_512"
PUBLISHED: dict[str, Any] = {"privacy": "record", "epsilons": 8, "variants": "published"}
DIGITS = load_dataset(Study())


def by_server(method: str, attack: str, **fields: Any) -> list[AttackResult]:
    """The attacks' constants were chosen on seeds 0 to 2."""
    cells = runs(method, attacks=attack, shadows=0, seed=3, **fields)
    return [found for cell in cells for found in cell.attacks if found.observer == "server"]


def inverted(method: str, records: int, is_wide: bool = False, **fields: Any) -> list[AttackResult]:
    model, settings = (WIDE_MODEL, {"feature_width": 512}) if is_wide else ("mlp", {})
    chosen = {"class-inversion": {"records": records, "trials": TRIALS}}
    brief = {} if fields else {"rounds": 1}  # under DP, the number of rounds sets the noise
    return by_server(
        method, "class-inversion", model=model, settings=settings | brief, attack_settings=chosen, **fields
    )


def decibels(results: list[AttackResult]) -> str:
    return f"{fmean(found.psnr or 0 for found in results):.1f}"


def nearest_public(records: int) -> float:
    """The PSNR of the public record that is nearest to each victim, which no attacker could choose."""
    victims = DIGITS.x[OneClass(records=records, trials=TRIALS).rows(DIGITS, DIGITS.splits.private).ravel()]
    public, (low, high) = DIGITS.x[DIGITS.splits.public], DIGITS.encoding.bounds
    nearest = (public[np.square(public - x).reshape(len(public), -1).sum(1).argmin()] for x in victims)
    value_range = float((high - low).max())
    return fmean(psnr(x[None], own[None], value_range)[0] for x, own in zip(victims, nearest, strict=True))


def traced(method: str, **fields: Any) -> str:
    results = by_server(method, "class-tracing", **fields)
    rates = [rate.tpr for found in results for rate in found.rates if rate.fpr == 0.01]
    return f"{fmean(found.auc or 0 for found in results):.3f} ({fmean(rates):.1%})"


def membership() -> None:
    print(f"class-tracing, AUC (TPR at 1% FPR): {', '.join(METHODS)}")
    print("five clients", *(traced(method) for method in METHODS), flush=True)
    print("at record level, ε = 8", *(traced(method, privacy="record", epsilons=8) for method in METHODS), flush=True)
    print("FedL2G's published noise, claimed ε = 8", traced("fedl2g", **PUBLISHED), flush=True)
    members_of_a_class = len(DIGITS.splits.private) / 2 / 10
    for records in SIZES:
        fields = {"clients": round(members_of_a_class / records), "settings": {"rounds": 3, "participation": 1.0}}
        print(
            f"{records} a class, {fields['clients']} clients", *(traced(own, **fields) for own in METHODS), flush=True
        )


def inversion() -> None:
    print(f"class-inversion, dB: {', '.join(METHODS)}; fedproto, fedl2g with 512 features; class mean, nearest public")
    cases = [*((method, False) for method in METHODS), ("fedproto", True), ("fedl2g", True)]
    for records in SIZES:
        results = [inverted(method, records, is_wide) for method, is_wide in cases]
        guess = results[0][0].class_mean
        print(records, *map(decibels, results), f"{guess and guess.psnr:.1f} {nearest_public(records):.1f}", flush=True)
    noisy = (inverted(method, 1, is_wide, privacy="record", epsilons=8) for method, is_wide in cases)
    print("1, at record level, ε = 8", *map(decibels, noisy), flush=True)
    print("1, FedL2G's published noise", *(decibels(inverted("fedl2g", 1, own, **PUBLISHED)) for own in (False, True)))


if __name__ == "__main__":
    membership()
    inversion()
