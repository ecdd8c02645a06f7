"""FedLAP as its authors give it without DP."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor

from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ModelWeights, Opaque
from privfed.engine.recipe import Models
from privfed.engine.schedule import GRADIENT, RecordSums, Schedule
from privfed.methods.base import Values
from privfed.methods.fedlap import presets
from privfed.methods.fedlap.presets import FedLapSettings
from privfed.methods.parts.synthesis import server
from privfed.methods.parts.synthesis.augmentation import Augmentation
from privfed.methods.parts.synthesis.sets import ImageOptimiser, SyntheticSets, mean_factors, starting_noise
from privfed.methods.parts.synthesis.settings import SynthesisMethod

_MOST_MATCHED = 512


class FedLap(SynthesisMethod):
    """FedLAP: clients send records whose gradients imitate their own, and the server trains on them within a radius.

    Reference: Wang et al., "FedLAP-DP: Federated Learning by Sharing Differentially Private Loss Approximations", 2024.
    """

    Settings = FedLapSettings
    settings: FedLapSettings
    sends = "weights, synthetic sets, labels, radii (without DP)"
    pool_type: ClassVar[type[server.Pool]] = server.Pool

    def defaults(self, chosen: FedLapSettings) -> Values:
        return presets.plain(self.facts, chosen)

    @property
    def sample_rates(self) -> tuple[float, ...]:
        """Each client's, for its real batches."""
        return tuple(self.settings.sample_rate or min(1.0, self.settings.batch_size / n) for n in self.facts.sizes)

    def schedule(self) -> Schedule:
        """Every batch counts, even where a trajectory ends early."""
        settings = self.settings
        batches = RecordSums(GRADIENT, self.sample_rates, settings.trajectories * settings.segments * settings.batches)
        return Schedule(settings.rounds, (batches,), settings.participation)

    def run(self, federation: Federation) -> Models:
        weights = federation.initial_weights()
        federation.track(lambda: Models(weights))
        for cohort in federation.rounds():
            noise = starting_noise(federation, self.settings.ipc)
            sets = SyntheticSets.of_held_classes(cohort, noise, self.settings.init)
            weights, _ = self.one_round(federation, cohort, weights, sets)
        return Models(weights)

    def one_round(
        self, federation: Federation, cohort: Cohort, weights: Tensor, sets: SyntheticSets
    ) -> tuple[Tensor, SyntheticSets]:
        """The server's next weights, and the sets that the clients made from these."""
        settings = self.settings
        rate = max(1e-6, settings.learning_rate * (1 + math.cos(math.pi * federation.round / settings.rounds)) / 2)
        start = cohort.broadcast("weights", ModelWeights(weights))
        sets = self._synthesise(federation, cohort, sets, start, rate).upload(cohort)
        radii = weights.new_full((len(weights),), settings.radius)
        if settings.radius_rule != "fixed":
            own = cohort.upload("radius", Opaque(self.find_radii(federation, cohort, sets, start, rate)))
            radii = _by_rule(cohort.together(own), settings.radius_rule)
        pool = self.pool_type(federation, cohort, sets, settings, settings.augmentation)
        return self.train_server(federation, pool, weights, rate, radii), sets

    def _synthesise(
        self, federation: Federation, cohort: Cohort, sets: SyntheticSets, start: Tensor, rate: float
    ) -> SyntheticSets:
        settings, network, y = self.settings, federation.network, sets.y
        steps = settings.trajectories * settings.segments * settings.batches * settings.matching_steps
        optimiser, generator = ImageOptimiser(sets, settings, steps), federation.round_generator("augmentation")
        for _ in federation.steps(settings.trajectories if len(cohort) else 0):
            weights, ended = start, torch.zeros(len(cohort), dtype=torch.bool)
            for segment in federation.steps(settings.segments):
                ended = ended | ((weights - start).norm(dim=1) >= settings.radius)
                for _ in federation.steps(settings.batches):
                    augment = Augmentation.draw(settings.augmentation, generator)
                    target = network.split(cohort.mean_gradient(weights, self.sample_rates, settings.clip, augment))
                    matched = server.at_most(sets.mask, server.slot_keys(federation, sets, generator), _MOST_MATCHED)
                    for _ in federation.steps(settings.matching_steps):
                        ours = network.gradient_tensors(weights, augment(sets.records), y, mean_factors(matched, start))
                        optimiser.step(matching_losses(ours, target, settings.squared_weight), ended)
                for _ in federation.steps(settings.local_epochs if segment < settings.segments - 1 else 0):
                    weights = self._step_on(
                        federation, sets.detached(), weights, rate, Augmentation.draw(settings.augmentation, generator)
                    )
        return sets.detached()

    def find_radii(
        self, federation: Federation, cohort: Cohort, sets: SyntheticSets, start: Tensor, rate: float
    ) -> Tensor:
        """How far training on a client's set goes before the loss on its real records is lowest."""
        settings, network, weights = self.settings, federation.network, start
        real, generator = cohort.data.at_most(settings.radius_records), federation.round_generator("radius search")

        def real_losses(batch: Batch) -> Tensor:
            return network.losses(weights[batch.clients], batch.x, batch.y)[..., None]

        losses, distances = [], []
        for _ in federation.steps(settings.radius_epochs):
            weights = self._step_on(
                federation, sets, weights, rate, Augmentation.draw(settings.augmentation, generator)
            )
            losses.append(real.sums(real_losses, 1))
            distances.append((weights - start).norm(dim=1, keepdim=True))
        best = torch.cat(losses, 1).nan_to_num(math.inf).argmin(1, keepdim=True)
        return torch.cat(distances, 1).gather(1, best)[:, 0].clamp(max=settings.radius)

    def train_server(
        self, federation: Federation, pool: server.Pool, start: Tensor, rate: float, radii: Tensor
    ) -> Tensor:
        """The server's new weights. It stops after the first epoch beyond the radius, and does not project back."""
        weights, inside = start, torch.ones(len(start), 1, dtype=torch.bool)
        for _ in federation.steps(self.settings.server_epochs):
            for gradient in pool.epoch():
                weights = torch.where(inside, weights - rate * gradient(weights), weights)
            inside = inside & ((weights - start).norm(dim=1) < radii)[:, None]
            if not inside.any():
                break
        return weights

    @staticmethod
    def _step_on(
        federation: Federation, sets: SyntheticSets, weights: Tensor, rate: float, augment: Augmentation
    ) -> Tensor:
        factors = mean_factors(sets.mask, weights)
        return weights - rate * federation.network.gradient_sum(weights, augment(sets.records), sets.y, factors)


def matching_losses(ours: Sequence[Tensor], theirs: Sequence[Tensor], squared_weight: float) -> Tensor:
    """Σ over tensors of the mean over output units of (1 − cosine), plus λ·‖difference‖², for each client."""
    losses = ours[0].new_zeros(len(ours[0]))
    for own, target in zip(ours, theirs, strict=True):
        own, target = (g.reshape(len(g), g.shape[1] if g.dim() > 2 else 1, -1) for g in (own, target))
        products, own_norms, target_norms = (own * target).sum(2), own.norm(dim=2), target.norm(dim=2)
        losses = losses + (1 - products / ((own_norms + 1e-8) * (target_norms + 1e-8))).mean(1)
        if squared_weight:
            losses = losses + squared_weight * (own_norms.square() - 2 * products + target_norms.square()).sum(1)
    return losses


def _by_rule(radii: Tensor, rule: str) -> Tensor:
    return radii.mean(1) if rule == "mean" else radii.quantile({"min": 0.0, "median": 0.5, "max": 1.0}[rule], dim=1)
