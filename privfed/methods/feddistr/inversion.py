"""Clusters of a client's latents, and one prompt for each. Slot c × clusters + j is cluster j of class c."""

import warnings
from collections.abc import Callable

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor

from accounting.mechanisms.sampling import splitmix64
from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.local_data import LocalData
from privfed.methods.feddistr.presets import TINY, FedDistrSettings
from privfed.methods.parts.small_networks import normal
from privfed.models.backbone import Backbone

_NOISE_VALUES, _PUBLIC_RECORDS = 2**18, 1000


class Inversion:
    """The search for the prompts under which the backbone best denoises each cluster (textual inversion).

    With `fixed_slots`, a record's slot depends on that record alone: on its label and its nearest public anchor.
    """

    def __init__(
        self, federation: Federation, cohort: Cohort, backbone: Backbone, settings: FedDistrSettings, fixed_slots: bool
    ) -> None:
        self._federation, self._cohort, self._backbone, self._settings = federation, cohort, backbone, settings
        self._shape = (len(cohort), federation.facts.classes * settings.clusters)
        self._ids = np.unique(cohort.data.rows.ids)
        self._latents = self._encoded(cohort.data.inputs(self._ids))
        self._anchors = None
        if fixed_slots and settings.clusters > 1:
            self._anchors = _centres(self._encoded(federation.public_records(_PUBLIC_RECORDS).x), settings.clusters)[
                None
            ]
        self._own_centres = None if fixed_slots or settings.clusters == 1 else self._clustered()
        generator = federation.public_generator("denoising")
        self._table = (
            self._drawn(generator, _NOISE_VALUES // backbone.latent_size) if settings.backbone == TINY else None
        )
        self._seed = int(generator.integers(2**63))

    def counts(self) -> Tensor:
        """The number of records in each slot, [clients, slots]."""
        return self._sums(self._cohort.data, lambda batch: batch.x.new_ones(*batch.y.shape, 1), 1)[..., 0]

    def means(self) -> Tensor:
        """Each slot's mean latent, which stands for its prompt in the ablation without diffusion."""
        return (
            self._sums(self._cohort.data, self._latents_of, self._backbone.latent_size)
            / self.counts().clamp(min=1)[..., None]
        )

    def prompts(self) -> Tensor:
        """Each slot's prompt, [clients, slots, width]."""

        def gradient(prompts: Tensor, step: int) -> Tensor:
            data = self._cohort.data.of_each_class(self._settings.inversion_records)
            sums = self._sums(
                data,
                lambda b: torch.nn.functional.pad(self._gradients(prompts, step, b), (0, 1), value=1),
                prompts.shape[2] + 1,
            )
            return sums[..., :-1] / sums[..., -1:].clamp(min=1)

        return self._optimised(gradient)

    def _optimised(self, gradient: Callable[[Tensor, int], Tensor]) -> Tensor:
        """Adam from v₀, with the second half of its iterates averaged."""
        prompts = self._backbone.start.repeat(*self._shape, 1)
        optimiser, steps = (
            torch.optim.Adam([prompts], self._settings.inversion_rate, fused=True),
            self._federation.steps(self._settings.inversion_steps),
        )
        average = prompts.clone()
        for step in steps:
            prompts.grad = gradient(prompts, step)
            optimiser.step()
            average.lerp_(prompts, 1 / max(1, step - len(steps) // 2 + 1))
        return average

    def _gradients(self, prompts: Tensor, step: int, batch: Batch) -> Tensor:
        """Each record's gradient for its slot's prompt, as a mean over its draws of (t, n), which follow its id."""
        draws, rows = self._settings.draws, self._backbone.rows_at_once
        own, latents = (
            prompts[batch.clients[:, None], self._slots(batch)][batch.mask],
            self._latents_of(batch)[batch.mask],
        )
        total = torch.zeros_like(own)
        for draw in range(step * draws, (step + 1) * draws):
            keys = splitmix64(np.zeros(1, np.uint64), np.array([draw]))
            coins = splitmix64(keys, batch.ids[batch.mask.cpu().numpy()])
            for part in (slice(first, first + rows) for first in range(0, len(own), rows)):
                leaf = own[part].requires_grad_()
                losses = self._backbone.losses(latents[part], leaf, *self._times_and_noise(coins[part]))
                total[part] += torch.autograd.grad(losses.sum(), leaf)[0]
        return own.new_zeros(*batch.y.shape, own.shape[1]).index_put_((batch.mask,), total / draws)

    def _times_and_noise(self, coins: np.ndarray) -> tuple[Tensor, Tensor]:
        """A fresh (t, n) for each coin. The tiny backbone looks them up, as drawing would dominate its time."""
        if self._table is None:
            times, noise = zip(
                *(self._drawn(np.random.default_rng([self._seed, int(coin)]), 1) for coin in coins), strict=True
            )
            return torch.cat(times), torch.cat(noise)
        picks = self._federation.tensor((coins % np.uint64(len(self._table[0]))).astype(np.int64))
        return self._table[0][picks], self._table[1][picks]

    def _drawn(self, generator: np.random.Generator, count: int) -> tuple[Tensor, Tensor]:
        noise = normal(generator, count, self._backbone.latent_size)
        return self._federation.tensor(generator.integers(len(self._backbone.kept), size=count)), noise

    def _sums(self, data: LocalData, vectors: Callable[[Batch], Tensor], size: int) -> Tensor:
        total = self._latents.new_zeros(*self._shape, size)
        for batch in data.batches():
            owners = batch.clients[:, None].expand_as(batch.y)
            total.index_put_(
                (owners[batch.mask], self._slots(batch)[batch.mask]), vectors(batch)[batch.mask], accumulate=True
            )
        return total

    def _slots(self, batch: Batch) -> Tensor:
        centres = self._anchors if self._own_centres is None else self._own_centres[batch.clients[:, None], batch.y]
        nearest = (
            0 if centres is None else (self._latents_of(batch)[..., None, :] - centres).square().sum(-1).argmin(-1)
        )
        return batch.y * self._settings.clusters + nearest

    def _latents_of(self, batch: Batch) -> Tensor:
        return self._latents[self._federation.tensor(np.searchsorted(self._ids, batch.ids))]

    def _encoded(self, x: Tensor) -> Tensor:
        parts = [self._backbone.encode(part) for part in x.split(self._backbone.rows_at_once) if len(part)]
        return torch.cat([x.new_zeros(0, self._backbone.latent_size), *parts])

    def _clustered(self) -> Tensor:
        """k-means inside each label: [clients, classes, clusters, latent], where an unused centre is infinite."""
        data, most = self._cohort.data, self._settings.clusters
        centres = self._latents.new_full((*data.class_counts.shape, most, self._latents.shape[1]), torch.inf)
        centres[:, :, 0] = 0
        for client, label in (data.class_counts >= 2 * self._settings.least_cluster_size).nonzero().tolist():
            ids = data.rows.ids[((data.owners == client) & (data.labels == label)).cpu().numpy()]
            count = min(most, len(ids) // self._settings.least_cluster_size)
            centres[client, label, :count] = _centres(self._latents[np.searchsorted(self._ids, ids)], count)
        return centres


def _centres(latents: Tensor, count: int) -> Tensor:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an empty cluster is an empty slot
        points = latents.double().nan_to_num(0).clamp(-1e6, 1e6).cpu().numpy()
        return latents.new_tensor(
            kmeans2(points, count, minit="points" if len(points) >= count else "random", seed=0)[0]
        )
