"""The interface of a learning task."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from privfed.errors import InputError


class Task(ABC):
    """What a model learns to predict, and how its outputs are judged.

    Subclasses are frozen dataclasses. In training, `outputs` are [lanes, records, output_size] and the targets `y`
    [lanes, records]. In judging, both are one model's, without the first axis.
    """

    @property
    @abstractmethod
    def output_size(self) -> int:
        """How many numbers the model gives for a record."""

    @property
    def classes(self) -> int:
        """The number of classes. A method or attack that needs classes says so by asking."""
        raise InputError(f"it needs classes, and {type(self).__name__.lower()} has none")

    @abstractmethod
    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Each record's loss, [lanes, records]."""

    def loss_gradients(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The gradient of each record's loss in its outputs, as a new tensor. Override it with a closed form."""
        with torch.inference_mode(False), torch.enable_grad():
            leaf = outputs.detach().clone().requires_grad_()
            return torch.autograd.grad(self.losses(leaf, y.clone()).sum(), leaf)[0]

    @abstractmethod
    def record_scores(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        """How well each record is predicted. Their mean over a client's records is that client's utility."""

    @abstractmethod
    def metrics(self, outputs: Tensor, y: Tensor) -> dict[str, float]:
        """The model's utility on these records, by the name of each metric."""

    @abstractmethod
    def margins(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        """LiRA's signal: for each record, a number that grows with the fit and is about normal across models."""

    @abstractmethod
    def likelihoods(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        """RMIA's signal: for each record, a positive number that grows with the fit."""

    @abstractmethod
    def strata(self, y: np.ndarray) -> np.ndarray:
        """A whole number from 0 for each record. Splits keep the strata's shares, and partitions may skew them."""
