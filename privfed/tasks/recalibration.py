"""Mending a model's probabilities on public records, which costs no privacy."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

_PRIOR_DEVIATION = 2.0
_MOST_LOG_SCALE = 20.0


@dataclass(frozen=True)
class Recalibration:
    """The map from a model's outputs to `scale` × outputs + `shift`. The default changes nothing."""

    scale: float = 1.0
    shift: tuple[float, ...] = (0.0,)

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        return self.scale * outputs + np.array(self.shift)

    @classmethod
    def fit(cls, logits: np.ndarray, y: np.ndarray) -> "Recalibration":
        """One temperature, and one shift for each class, by likelihood. A weak prior holds them where records are few.

        Clipping shrinks the gradients of rare classes most, so a temperature alone does not mend a private model.
        The scale is positive, which keeps the order of a binary model's scores.
        """
        logits = logits - logits.mean(1, keepdims=True)
        truth = y[:, None] == np.arange(logits.shape[1])

        def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
            scaled = np.exp(values[0]) * logits
            logs = special.log_softmax(scaled + values[1:], axis=1)
            errors, prior = np.exp(logs) - truth, values / _PRIOR_DEVIATION**2
            return prior @ values / 2 - logs[truth].sum(), prior + np.r_[(errors * scaled).sum(), errors.sum(0)]

        start = np.r_[max(-_MOST_LOG_SCALE, -np.log(max(1.0, logits.std()))), np.zeros(logits.shape[1])]
        bounds = [(-_MOST_LOG_SCALE, _MOST_LOG_SCALE)] * len(start)
        best = optimize.minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds).x
        return cls(float(np.exp(best[0])), tuple(best[1:].tolist()))
