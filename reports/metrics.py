"""The measures of utility, by their names in results.json."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    """How to show a measure of utility. One that `is_share` is written as a percentage."""

    label: str
    higher_is_better: bool = True
    is_share: bool = False


METRICS = {
    "accuracy": Metric("accuracy", is_share=True),
    "balanced_accuracy": Metric("balanced accuracy", is_share=True),
    "auroc": Metric("AUROC"),
    "auprc": Metric("AUPRC"),
    "recall": Metric("recall", is_share=True),
    "brier": Metric("Brier score", higher_is_better=False),
    "calibration_error": Metric("calibration error", higher_is_better=False),
    "rmse": Metric("RMSE", higher_is_better=False),
    "r2": Metric("R²"),
}
