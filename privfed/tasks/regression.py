"""Predicting a number."""

import math
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from privfed.tasks.estimate import Estimate
from privfed.tasks.task import Task

_LEAST_SQUARE = 1e-12


@dataclass(frozen=True)
class Regression(Task):
    """The task of predicting a standardised number, by least squares. One of its units is `scale` of the user's."""

    name = "regression"
    metrics = ("rmse", "r2")
    step_share = 0.2  # least squares never flattens out, so long steps keep bouncing

    scale: float = 1.0

    @property
    def output_size(self) -> int:
        return 1

    def losses(self, outputs: Tensor, y: Tensor) -> Tensor:
        return (outputs[..., 0] - y).square() / 2

    def loss_gradients(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs - y[..., None]

    def estimate(self, metric: str, outputs: np.ndarray, y: np.ndarray) -> Estimate | None:
        y = y.astype(np.float64)
        error, spread = Estimate.mean(np.square(outputs[:, 0] - y)), Estimate.mean(np.square(y - y.mean()))
        if metric == "rmse":
            root = math.sqrt(error.value)
            return Estimate(self.scale * root, self.scale * error.influence / (2 * root or 1))
        if spread.value < _LEAST_SQUARE:
            return None
        ratio = error.value / spread.value
        return Estimate(1 - ratio, (ratio * spread.influence - error.influence) / spread.value)

    def headline(self, y: np.ndarray) -> tuple[str, str]:
        return "r2", "The target is a number. R² is 0 for guessing its mean, and 1 for no error."

    def constant_output(self, y: np.ndarray) -> np.ndarray:
        return np.array([y.mean(dtype=np.float64)])

    def margins(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        """Minus the size of the error."""
        return -(outputs[..., 0] - y).double().abs().numpy()

    def likelihoods(self, outputs: Tensor, y: Tensor) -> np.ndarray:
        """Cauchy's density of the error, since a normal one would round to 0 for outliers."""
        return 1 / (1 + 2 * self.losses(outputs.double(), y.double()).numpy())
