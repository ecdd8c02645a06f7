"""The measures of utility, by their names in results.json."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """How to show a measure of utility. One that `is_share` is written as a percentage.

    One that `has_unit` is in the unit of the target, and may be of any size.
    """

    label: str
    meaning: str
    higher_is_better: bool = True
    is_share: bool = False
    has_unit: bool = False


METRICS = {
    "accuracy": Metric("accuracy", "the share of right answers", is_share=True),
    "balanced_accuracy": Metric(
        "balanced accuracy", "the share of right answers, with classes counted equally", is_share=True
    ),
    "auroc": Metric("AUROC", "how well cases are ranked, from 0.5 (guessing) to 1"),
    "auprc": Metric("AUPRC", "how well rare cases are picked out, up to 1"),
    "recall": Metric("recall", "the share of cases that are caught", is_share=True),
    "brier": Metric("Brier score", "the error of predicted chances", higher_is_better=False),
    "calibration_error": Metric(
        "calibration error", "the gap between predicted and true chances", higher_is_better=False
    ),
    "rmse": Metric("RMSE", "the typical error of a prediction", higher_is_better=False, has_unit=True),
    "r2": Metric("R²", "the share of variation that is explained"),
}
