"""The interface of a learning task."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from privfed.errors import InputError
from privfed.tasks.estimate import Estimate
from privfed.tasks.recalibration import Recalibration


class NeedsClassesError(InputError):
    """A method or attack asked for the classes of a task that has none."""


class Task(ABC):
    """What a model learns to predict, and how its outputs are judged.

    Subclasses are frozen dataclasses. In training, `outputs` are [lanes, records, output_size] and the targets `y`
    [lanes, records]. In judging, both are one model's, without the first axis.

    Attributes:
        name: Its name in a study.
        metrics: The names of its measures of utility.
        recalibrated_metrics: Those that are taken after `recalibration`.
        step_share: The default step along a noisy mean, as a share of cross-entropy's.
    """

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    recalibrated_metrics: ClassVar[tuple[str, ...]] = ()
    step_share: ClassVar[float] = 1

    @property
    @abstractmethod
    def output_size(self) -> int:
        """How many numbers the model gives for a record."""

    @property
    def classes(self) -> int:
        """The number of classes. A method or attack that needs classes says so by asking."""
        raise NeedsClassesError(f"it needs classes, and {self.name} has none")

    @abstractmethod
    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each record's loss, [lanes, records]."""

    def loss_gradients(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The gradient of each record's loss in its outputs, as a new tensor. Override it with a closed form."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = outputs.detach().clone().requires_grad_()
            return torch.autograd.grad(self.losses(leaf, y.clone()).sum(), leaf)[0]

    @abstractmethod
    def estimate(self, metric: str, outputs: np.ndarray, y: np.ndarray) -> Estimate | None:
        """One of `metrics` on these records, or None where they can't show it, as with AUROC on a single class."""

    @abstractmethod
    def headline(self, y: np.ndarray) -> tuple[str, str]:
        """The metric that suits these targets best, and a sentence that says why."""

    @abstractmethod
    def constant_output(self, y: np.ndarray) -> np.ndarray:
        """The best output for these targets that ignores the input, [output_size]."""

    def recalibration(self, outputs: np.ndarray, y: np.ndarray) -> Recalibration:
        """The map that mends a model's outputs, fitted on its outputs for public records."""
        return Recalibration()

    @abstractmethod
    def margins(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        """LiRA's signal: for each record, a number that grows with the fit and is about normal across models."""

    @abstractmethod
    def likelihoods(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        """RMIA's signal: for each record, a positive number that grows with the fit."""
