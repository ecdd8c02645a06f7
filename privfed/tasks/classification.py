"""Predicting one of several classes."""

from dataclasses import dataclass

import numpy as np
from scipy import special
from torch import Tensor
from torch.nn import functional

from attacks.membership.signals import label_probability, logit_margin
from privfed.tasks import probabilities
from privfed.tasks.estimate import Estimate
from privfed.tasks.recalibration import Recalibration
from privfed.tasks.task import Task

_DOMINANT_SHARE = 0.8
_UNEVEN_RATIO = 4
_CLEAR_MINORITY = 0.35


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Each record's cross-entropy, [lanes, records]."""
    return functional.nll_loss(logits.mT.log_softmax(1), y, reduction="none")


@dataclass(frozen=True)
class Classification(Task):
    """The task of predicting a class number below `count`, from one logit for each class, by cross-entropy.

    With two classes, `positive` is the one that AUPRC, recall and calibration concern.
    """

    name = "classification"
    recalibrated_metrics = ("auroc", "auprc", "brier", "calibration_error")
    metrics = ("accuracy", "balanced_accuracy", "auroc", "auprc", "recall", "brier", "calibration_error")

    count: int
    positive: int = 1

    @classmethod
    def of(cls, count: int, public_labels: np.ndarray) -> "Classification":
        """The positive class is the second, such as 1 or "yes", unless the first is clearly the rarer."""
        return cls(count, 0 if count == 2 and (public_labels == 0).mean() < _CLEAR_MINORITY else 1)

    @property
    def output_size(self) -> int:
        return self.count

    @property
    def classes(self) -> int:
        return self.count

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return cross_entropy(outputs, y)

    def loss_gradients(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs.mT.softmax(1).scatter_(1, y[:, None], -1, reduce="add").mT

    def estimate(self, metric: str, outputs: np.ndarray, y: np.ndarray) -> Estimate | None:
        """With more than two classes, a metric of one class is the mean over the classes that the records have."""
        if metric == "accuracy":
            return Estimate.share(outputs.argmax(1) == y, np.ones(len(y), dtype=bool))
        if metric in ("brier", "calibration_error"):
            return self._of_chances(metric, special.softmax(outputs, axis=1), y)
        labels = np.unique(y)
        if self.count == 2 and metric != "balanced_accuracy":
            labels = labels[labels == self.positive]
        if metric in ("recall", "balanced_accuracy"):
            parts = [Estimate.share(outputs.argmax(1) == y, y == label) for label in labels]
        else:
            area = probabilities.auroc if metric == "auroc" else probabilities.auprc
            parts = [area(_log_odds(outputs, label), y == label) for label in labels if (y != label).any()]
        return Estimate.average(parts) if parts else None

    def _of_chances(self, metric: str, chances: np.ndarray, y: np.ndarray) -> Estimate:
        """With two classes they concern the positive one. With more, calibration concerns the likeliest."""
        if metric == "brier":
            squares = np.square(chances - (y[:, None] == np.arange(self.count))).sum(1)
            return Estimate.mean(squares / 2 if self.count == 2 else squares)
        judged = np.full(len(y), self.positive) if self.count == 2 else chances.argmax(1)
        return probabilities.calibration_error(chances[np.arange(len(y)), judged], y == judged)

    def headline(self, y: np.ndarray) -> tuple[str, str]:
        shares = np.bincount(y) / len(y)
        largest, smallest = shares.max(), shares[shares > 0].min()
        if largest >= _DOMINANT_SHARE:
            return (
                "auroc",
                f"{largest:.0%} of the rows are of one class, so accuracy would hide a loss on the rare ones.",
            )
        if largest >= _UNEVEN_RATIO * smallest:
            return "balanced_accuracy", f"The classes are uneven, from {smallest:.1%} to {largest:.0%} of the rows."
        return "accuracy", "The classes are of similar size."

    def constant_output(self, y: np.ndarray) -> np.ndarray:
        return np.log(np.bincount(y, minlength=self.count) + 1e-9)

    def recalibration(self, outputs: np.ndarray, y: np.ndarray) -> Recalibration:
        return Recalibration.fit(outputs, y)

    def margins(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        return logit_margin(outputs, y)

    def likelihoods(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        return label_probability(outputs, y)


def _log_odds(logits: np.ndarray, label: int) -> np.ndarray:
    """They order records as the class's probability does, and don't round to 1."""
    return logit_margin(logits, np.full(len(logits), label))
