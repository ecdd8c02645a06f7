"""The two sides of a paper's comparison: their data, their equal tuning, and the paired difference between them."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
from harness import runs
from pydantic import TypeAdapter
from scipy import stats

from privfed.data.builtin import fashion_mnist
from reports.results import Cell

SEEDS = 5
TUNING_BUDGET = 4
ROWS = {"data": slice(0, 3000), "public_data": slice(3000, 3600), "test_data": slice(60_000, 64_000)}
_CELLS = TypeAdapter(list[Cell])

Grid = dict[str, list[Any]]
Measure = Callable[[Cell], float]


@dataclass(frozen=True)
class Bench:
    """Runs the sides of comparisons, and keeps each in `folder`, so that a stopped run goes on where it was."""

    folder: Path
    workers: int | None

    def side(self, method: str, settings: dict[str, Any], grid: Grid | None, **fields: Any) -> list[Cell]:
        """One method's cells, with the best of the grid's candidates on validation rows."""
        assert grid is None or math.prod(map(len, grid.values())) == TUNING_BUDGET
        described = repr((settings, grid, fields)).replace(str(Path(__file__).resolve().parents[1]), "")
        kept = self.folder / f"{method}-{hashlib.sha256(described.encode()).hexdigest()[:12]}.json"
        if not kept.exists():
            usual = {**_small_fashion(self.folder), "model": "convnet-small", "repeats": SEEDS}
            untuned = {"tune_for": None} if grid is None else {}
            kept.write_bytes(
                _CELLS.dump_json(runs(method, grid, self.workers, settings=settings, **usual | fields | untuned))
            )
        cells = _CELLS.validate_json(kept.read_bytes())
        if tuning := cells[0].tuning:
            trials = ", ".join(f"{[*own.settings.values()]} {own.score or 0:.1%}" for own in tuning.trials)
            print(f"    {method}, on validation rows: {trials}", flush=True)
        return cells


def chosen(cells: list[Cell]) -> dict[str, Any]:
    """The settings that a side's tuning chose."""
    tuning = cells[0].tuning
    return {key: cells[0].settings[key] for key in tuning.trials[tuning.chosen].settings}


def accuracy(cell: Cell) -> float:
    return cell.accuracy


def own_accuracy(cell: Cell) -> float:
    return cell.own_accuracy


def inter_client_accuracy(cell: Cell) -> float:
    return cell.inter_client_accuracy


def auc_of(attack: str) -> Measure:
    """The AUC of this attack on membership, for the observer who does best."""
    return lambda cell: max(own.auc for own in cell.attacks if own.name == attack)


def after(rounds: int, field: str = "score") -> Measure:
    """The figure on a cell's curve at this round."""
    return lambda cell: next(getattr(point, field) for point in cell.curve if point.round == rounds)


def compare(title: str, ours: list[Cell], theirs: list[Cell], measure: Measure = accuracy) -> None:
    """Print both means, and their difference in points with its 95% interval. One seed gives both the same clients."""
    first, second = ([100 * measure(cell) for cell in cells] for cells in (ours, theirs))
    gaps = [own - other for own, other in zip(first, second, strict=True)]
    gap, margin = fmean(gaps), stats.t.ppf(0.975, len(gaps) - 1) * stdev(gaps) / len(gaps) ** 0.5
    verdict = "can't tell" if abs(gap) <= margin else "higher" if gap > 0 else "lower"
    sent = " against ".join(f"{fmean(cell.bytes_sent for cell in cells) / 1e6:.3g}" for cells in (ours, theirs))
    print(
        f"{title}: {fmean(first):.1f} against {fmean(second):.1f}, {gap:+.1f} ± {margin:.1f}, {verdict}; {sent} MB",
        flush=True,
    )


@cache
def _small_fashion(folder: Path) -> dict[str, str]:
    """Files of Fashion-MNIST at 14 × 14 pixels, where a ConvNet costs a quarter. The test rows are the publishers'."""
    source = fashion_mnist()
    folder.mkdir(parents=True, exist_ok=True)
    for key, rows in ROWS.items():
        if not (path := folder / f"{key}.npz").exists():
            halved = source.features.pixels[rows].reshape(-1, 1, 14, 2, 14, 2).mean((3, 5))
            np.savez(path, x=halved.round().astype(np.uint8), y=source.labels.codes[rows])
    return {key: str(folder / f"{key}.npz") for key in ROWS}
