"""The online diffusion model, which pulls each client's vector towards the population's."""

import math
from collections import deque

import numpy as np
import torch
from torch import Tensor

from privfed.methods.crfed.offline import CODE
from privfed.methods.parts.small_networks import SmallNetwork, normal

_REMEMBERED_ROUNDS, _BATCH = 10, 64


class Harmoniser:
    """One noise predictor for each federation. Vectors are [copies, clients, CODE + 1], and codes [copies, CODE]."""

    def __init__(self, federations: int, steps: int, beta: float) -> None:
        self.denoiser = SmallNetwork((2 * CODE + 2, 64, CODE + 1), federations)
        self._steps, self._beta = steps, beta
        self._seen: deque[Tensor] = deque(maxlen=_REMEMBERED_ROUNDS)

    def learn(self, vectors: Tensor, codes: Tensor, steps: int, generator: np.random.Generator) -> None:
        self._seen.append(_beside(vectors, codes))
        seen = torch.cat(list(self._seen), 1)
        for _ in range(steps):
            inputs, noise = self.exercise(seen[:, generator.integers(seen.shape[1], size=_BATCH)], generator)
            self.denoiser.step(inputs, lambda predicted, noise=noise: (predicted - noise).square().mean((1, 2)))  # type: ignore[misc]

    def exercise(self, rows: Tensor, generator: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The predictor's inputs for rows of [vector, code] at random times, and the noise that it should find."""
        times = rows.new_tensor(generator.integers(1, self._steps + 1, (1, rows.shape[1], 1)))
        kept, noise = (1 - self._beta) ** times, normal(generator, 1, rows.shape[1], CODE + 1)
        noisy = kept.sqrt() * rows[..., : CODE + 1] + (1 - kept).sqrt() * noise
        return torch.cat([noisy, rows[..., CODE + 1 :], (times / self._steps).expand(len(rows), -1, 1)], 2), noise

    def harmonised(self, vectors: Tensor, codes: Tensor, weights: Tensor, noise: Tensor) -> Tensor:
        """Noised to the last step, and denoised again. `noise` has one draw like `vectors` for each step."""
        beta, kept = self._beta, (1 - self._beta) ** np.arange(self._steps + 1)
        x = math.sqrt(kept[-1]) * vectors + math.sqrt(1 - kept[-1]) * noise[0]
        for t in range(self._steps, 0, -1):
            inputs = torch.nn.functional.pad(_beside(x, codes), (0, 1), value=t / self._steps)
            x = (x - beta / math.sqrt(1 - kept[t]) * self.denoiser(inputs, weights)) / math.sqrt(1 - beta)
            x = x + math.sqrt(beta * (1 - kept[t - 1]) / (1 - kept[t])) * noise[t - 1]
        return x


def _beside(vectors: Tensor, codes: Tensor) -> Tensor:
    return torch.cat([vectors, codes[:, None].expand(-1, vectors.shape[1], -1)], 2)
