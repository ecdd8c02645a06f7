"""What the benchmarks of accuracy share: 3 repeats of a cell, on the test split or on rows kept for validation."""

import itertools
from dataclasses import replace
from statistics import fmean
from typing import Any

import joblib

from privfed import Study
from privfed.study.jobs import one_thread
from privfed.study.planning import load_dataset, plan_cells
from privfed.study.utility import DivergedError, Utility, measure_utility


def runs(method: str, validate: bool = False, **fields: Any) -> list[Utility]:
    """To validate, a fifth of the private rows stand in for the test split, in one repeat."""
    study = Study(methods=method, attacks="none", **{"privacy": "none", "repeats": 1 if validate else 3, **fields})
    dataset = load_dataset(study)
    if validate:
        private = dataset.splits.private
        kept = private[[index % 5 > 0 for index in range(len(private))]]
        dataset = replace(dataset, splits=replace(dataset.splits, private=kept, test=private[::5]))
    with one_thread():
        return [measure_utility(cell, dataset) for cell in plan_cells(study, dataset, references=False)]


def own_accuracy(run: Utility) -> float:
    return float(run.client_accuracy.mean())


def tuned(method: str, grid: dict[str, list[Any]], personal: bool = False, **fields: Any) -> dict[str, Any]:
    """The settings from the grid that do best on the validation rows."""

    def score(settings: dict[str, Any]) -> float:
        try:
            (run,) = runs(method, validate=True, settings=settings, **fields)
        except DivergedError:
            return 0.0
        return own_accuracy(run) if personal else run.accuracy

    candidates = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    scores = joblib.Parallel(-1)(joblib.delayed(score)(settings) for settings in candidates)
    return candidates[scores.index(max(scores))]


def show(title: str, found: list[Utility]) -> None:
    inter = [run.inter_client_accuracy for run in found if run.inter_client_accuracy is not None]
    print(
        f"{title:<58} accuracy {fmean(run.accuracy for run in found):.3f}  own {fmean(map(own_accuracy, found)):.3f}"
        + (f"  inter {fmean(inter):.3f}" if inter else "")
        + f"  {fmean(run.bytes_sent for run in found) / 1e6:6.2f} MB  {found[-1].seconds:5.1f} s",
        flush=True,
    )
