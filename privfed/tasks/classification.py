"""Predicting one of several classes."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from attacks.membership.signals import label_probability, logit_margin
from privfed.tasks.task import Task


def cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """Each record's cross-entropy, [lanes, records]."""
    return functional.nll_loss(logits.mT.log_softmax(1), y, reduction="none")


@dataclass(frozen=True)
class Classification(Task):
    """The task of predicting a class number below `count`, from one logit for each class, by cross-entropy."""

    count: int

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

    def record_scores(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        return (outputs.argmax(1) == y).numpy()

    def metrics(self, outputs: Tensor, y: Tensor) -> dict[str, float]:
        correct, labels = self.record_scores(outputs, y), y.numpy()
        recalls = [correct[labels == label].mean() for label in np.unique(labels)]
        return {"accuracy": float(correct.mean()), "balanced_accuracy": float(np.mean(recalls))}

    def margins(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        return logit_margin(outputs, y)

    def likelihoods(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        return label_probability(outputs, y)

    def strata(self, y: np.ndarray) -> np.ndarray:
        return y
