"""A frozen, public latent diffusion model that a prompt embedding steers."""

from abc import ABC, abstractmethod
from itertools import pairwise

import torch
from torch import Tensor


class Backbone(ABC):
    """Records are in the study's encoding. Latents are flat, [count, latent_size], and prompts are [count, width].

    `kept` is a_t, the share of the signal's variance at each time. `start` is the public prompt v₀.
    `prompt_norm` and `merge_distance` are the usual length of v − v₀, and a distance at which two prompts are alike.
    While sampling, the guess at a clean latent is held within ±`latent_reach`.
    """

    latent_size: int
    kept: Tensor
    start: Tensor
    prompt_norm: float
    merge_distance: float
    rows_at_once: int
    latent_reach: float = 5

    @abstractmethod
    def encode(self, x: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, latents: Tensor) -> Tensor: ...

    @abstractmethod
    def predict_noise(self, noisy: Tensor, times: Tensor, prompts: Tensor) -> Tensor: ...

    def predict_unguided_noise(self, noisy: Tensor, times: Tensor) -> Tensor:
        """The prediction that guidance pushes away from."""
        return self.predict_noise(noisy, times, self.start.expand(len(noisy), -1))

    def losses(self, latents: Tensor, prompts: Tensor, times: Tensor, noise: Tensor) -> Tensor:
        """Each record's denoising loss, as a mean over the latent's coordinates."""
        kept = self.kept[times, None]
        return (
            (self.predict_noise(kept.sqrt() * latents + (1 - kept).sqrt() * noise, times, prompts) - noise)
            .square()
            .mean(1)
        )

    @torch.no_grad()
    def steady_losses(self, latents: Tensor, prompts: Tensor, draws: int) -> Tensor:
        """Means over the same draws of (t, n) for every record and prompt, so that two can be compared."""
        generator, total = torch.Generator().manual_seed(0), latents.new_zeros(len(latents))
        for time in ((torch.arange(draws) + 0.5) * len(self.kept) / draws).long():
            noise = torch.randn(1, self.latent_size, generator=generator)
            for part in torch.arange(len(latents)).split(self.rows_at_once):
                total[part] += self.losses(latents[part], prompts[part], time.expand(len(part)), noise)
        return total / draws

    @torch.no_grad()
    def sample(self, prompts: Tensor, noise: Tensor, steps: int, guidance: float = 1.0) -> Tensor:
        """Records by deterministic DDIM. A `guidance` of 1 is none."""
        parts = zip(prompts.split(self.rows_at_once), noise.split(self.rows_at_once), strict=True)
        return torch.cat([self.decode(self._denoised(own, start, steps, guidance)) for own, start in parts])

    def _denoised(self, prompts: Tensor, latents: Tensor, steps: int, guidance: float) -> Tensor:
        schedule = torch.linspace(len(self.kept) - 1, 0, min(steps, len(self.kept))).round().long().tolist()
        for time, earlier in pairwise([*schedule, -1]):
            times = torch.full((len(latents),), time)
            noise = self.predict_noise(latents, times, prompts)
            if guidance != 1:
                noise = torch.lerp(self.predict_unguided_noise(latents, times), noise, guidance)
            clean = (latents - (1 - self.kept[time]).sqrt() * noise) / self.kept[time].sqrt()
            clean = clean.clamp(-self.latent_reach, self.latent_reach)
            latents = (
                clean if earlier < 0 else self.kept[earlier].sqrt() * clean + (1 - self.kept[earlier]).sqrt() * noise
            )
        return latents
