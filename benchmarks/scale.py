"""Time and memory at ten times the rows, the clients and the shadows, as ratios from one run. Linux only."""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from footprint import measure
from pyarrow import csv

USUAL = ["--method=fedavg", "--epsilon=3", "--repeats=1", "--label-column=outcome"]
# The smaller run of each pair, the flag that grows, and its two values.
PAIRS = {
    "rows": (["--privacy=record", "--shadows=4"], "--data", ("100000.csv", "1000000.csv")),
    "clients": (["--privacy=client", "--shadows=4", "--data=100000.csv"], "--clients", (100, 1000)),
    "shadows": (["--privacy=record", "--data=10000.csv"], "--shadows", (8, 80)),
}


def write_table(path: Path, rows: int) -> None:
    """An identifier, 12 columns of numbers that hardly repeat, 6 of text, and a label that depends on some."""
    generator = np.random.default_rng(0)
    numbers, words = generator.normal(size=(12, rows)), generator.integers(8, size=(6, rows))
    columns = {"id": np.char.add("row-", np.arange(rows).astype(str))}
    columns |= {f"number {index}": values.round(6) for index, values in enumerate(numbers)}
    columns |= {f"text {index}": np.char.add("kind ", codes.astype(str)) for index, codes in enumerate(words)}
    columns["outcome"] = np.where(numbers[:3].sum(0) + (words[0] < 4) > generator.normal(size=rows), "yes", "no")
    csv.write_csv(pa.table(columns), path)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (10_000, 100_000, 1_000_000):
            write_table(Path(folder, f"{rows}.csv"), rows)
        for name, (flags, flag, values) in PAIRS.items():
            small, large = (measure([*USUAL, *flags, f"{flag}={value}"], folder, quiet=True) for value in values)
            print(
                f"{name}, {values[0]} to {values[1]}: time ×{large[0] / small[0]:.1f} (to {large[0]:.0f} s), "
                f"memory ×{large[1] / small[1]:.1f} (to {large[1] / 1e9:.1f} GB)",
                flush=True,
            )


if __name__ == "__main__":
    main()
