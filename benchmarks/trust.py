"""Accuracy under each kind of trust, with default settings on digits, and a round's time against the usual kind's."""

import argparse
from statistics import fmean
from typing import Any

import privfed

RECORD = {"privacy": "record", "clients": 20, "epsilons": 1}
CLIENT = {"privacy": "client", "clients": 400, "epsilons": 3}
CASES: list[tuple[dict[str, Any], list[dict[str, Any]]]] = [
    (RECORD, [{"trust": "nobody"}, {"trust": "aggregation"}, {"trust": "server"}]),
    (CLIENT, [{"trust": "server"}, {"correlated_noise": True}, {"trust": "aggregation"}, {"trust": "nobody"}]),
]
WIDTHS = (None, 16, 12, 10, 8)
SMALL = {**CLIENT, "clients": 100, "epsilons": 8, "model": "linear", "settings": {"rounds": 4, "participation": 0.25}}


def trained(repeats: int, **fields: Any) -> list[Any]:
    study = privfed.Study(methods="fedavg", attacks="none", audit=False, references=False, repeats=repeats, **fields)
    return privfed.run(study, workers=1).cells


def print_widths(repeats: int) -> None:
    print("\n| case | bits | accuracy | bytes sent | time, over that of floats |\n|---|---|---|---|---|")
    for case, fields in (("default", CLIENT), ("small", SMALL)):
        seconds = []
        for bits in WIDTHS:
            try:
                cells = trained(repeats, **fields, trust="aggregation", integers=bits is not None, bits=bits)
            except privfed.InputError as refusal:
                print(f"| {case} | {bits} | {refusal} | | |", flush=True)
                continue
            seconds.append(min(cell.seconds for cell in cells))
            figures = f"{fmean(cell.accuracy for cell in cells):.3f} | {cells[0].bytes_sent:,}"
            print(f"| {case} | {bits or 'floats'} | {figures} | ×{seconds[-1] / seconds[0]:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print("| level | form | accuracy | rounds | time, over the usual form's at these settings |\n|---|---|---|---|---|")
    for common, forms in CASES:
        for form in forms:
            cells = trained(repeats, **common, **form)
            alike = {key: cells[0].settings[key] for key in ("rounds", "local_steps", "participation")}
            usual = trained(repeats, **common, settings=alike)
            ratio = min(cell.seconds for cell in cells) / min(cell.seconds for cell in usual)
            accuracy, name = fmean(cell.accuracy for cell in cells), form.get("trust", "correlated noise")
            print(f"| {common['privacy']} | {name} | {accuracy:.3f} | {alike['rounds']} | ×{ratio:.1f} |", flush=True)
    print_widths(repeats)


if __name__ == "__main__":
    main()
