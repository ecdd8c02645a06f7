"""The measures of utility, by their names in results.json."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """How to show a measure of utility. One that `is_share` is written as a percentage.

    One that `has_unit` is in the unit of the target, and may be of any size. `limits` are its least and greatest
    values. A difference matters from the size `material`, which `is_relative` to the score or else absolute.
    """

    label: str
    meaning: str
    higher_is_better: bool = True
    is_share: bool = False
    has_unit: bool = False
    limits: tuple[float, float] = (0.0, 1.0)
    material: float = 0.05
    is_relative: bool = False


METRICS = {
    "accuracy": Metric("accuracy", "the share of right answers", is_share=True),
    "balanced_accuracy": Metric(
        "balanced accuracy", "the share of right answers, with classes counted equally", is_share=True
    ),
    "auroc": Metric("AUROC", "how well cases are ranked, from 0.5 (guessing) to 1"),
    "auprc": Metric("AUPRC", "how well rare cases are picked out, up to 1"),
    "recall": Metric("recall", "the share of cases that are caught", is_share=True),
    "brier": Metric(
        "Brier score",
        "the error of predicted chances",
        higher_is_better=False,
        limits=(0, 2),
        is_relative=True,
        material=0.1,
    ),
    "calibration_error": Metric(
        "calibration error", "the gap between predicted and true chances", higher_is_better=False, material=0.02
    ),
    "rmse": Metric(
        "RMSE",
        "the typical error of a prediction",
        higher_is_better=False,
        has_unit=True,
        limits=(0, math.inf),
        is_relative=True,
    ),
    "r2": Metric("R²", "the share of variation that is explained", limits=(-math.inf, 1)),
}
