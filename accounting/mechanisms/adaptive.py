"""A clip norm that follows a quantile of the norms (Andrew et al., 2021)."""

import math

import torch
from torch import Tensor

from accounting.mechanisms.clipping import Vectors
from accounting.mechanisms.mechanism import Sample
from accounting.plan import Release, Stage
from accounting.validation import InvalidValueError, check_positive, check_rate

_LEAST_CLIP, _MOST_CLIP = 1e-12, 1e12


class AdaptiveClipping:
    """A clip norm that follows a quantile of the contributions' norms, privately (Andrew et al., 2021).

    After each sum, C ← C·exp(−η·(b − γ)), where b is a noisy share of the norms that are at most C. That count is a
    second release on the same sample, and `stage` plans both. The way to misuse adaptive clipping is to leave the
    count out of the plan, or to take the quantile from the norms themselves.

    Args:
        name: The name of the sum's release.
        clip: The first C. The attribute `clip` is the present one.
        quantile: γ, the share of contributions that should need no clipping.
        learning_rate: η.
    """

    def __init__(self, name: str, *, clip: float = 1.0, quantile: float = 0.5, learning_rate: float = 0.2) -> None:
        self.name = name
        self.clip = check_positive("clip", clip)
        self._quantile = check_rate("quantile", quantile)
        self._learning_rate = check_positive("learning_rate", learning_rate)
        self._count_name = f"{name} (count within the clip)"

    def stage(
        self, *, sample_rate: float, steps: int, noise_multiplier: float = 1.0, count_share: float = 0.1
    ) -> Stage:
        """Both releases, at a joint `noise_multiplier`. The count takes `count_share` of z⁻²."""
        if check_rate("count_share", count_share) in (0, 1):
            raise InvalidValueError("count_share", f"must be above 0 and below 1, not {count_share!r}")
        shares = {self.name: 1 - count_share, self._count_name: count_share}
        releases = tuple(Release(name, noise_multiplier / math.sqrt(share)) for name, share in shares.items())
        return Stage(releases, sample_rate, steps)

    def release(self, sample: Sample, contributions: Tensor, *, expected_size: float) -> Tensor:
        """The noisy sum at the present clip norm, which then moves. `expected_size` must be public."""
        expected_size = check_positive("expected_size", expected_size)
        total = sample.release(self.name, contributions, clip=self.clip)
        rows = contributions.reshape(1, len(contributions), math.prod(contributions.shape[1:]))
        # Votes of ±½ need half the noise of votes of 0 or 1.
        votes = torch.where(Vectors(rows).norms()[0] <= self.clip, 0.5, -0.5)
        within = float(sample.release(self._count_name, votes, clip=0.5)) / expected_size + 0.5
        step = min(max(-self._learning_rate * (within - self._quantile), -20.0), 20.0)
        self.clip = min(max(self.clip * math.exp(step), _LEAST_CLIP), _MOST_CLIP)
        return total
