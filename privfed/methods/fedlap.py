"""FedLAP-DP (Wang et al., 2024). The client-level accounting is ours."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from accounting import Plan
from privfed.engine.channel import Kind
from privfed.engine.cohort import GRADIENT, Cohort
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.record_sample import Batch
from privfed.engine.selection import most_rounds_taken
from privfed.methods.base import Count, Positive, Rate, Weight, Whole
from privfed.methods.parts import defaults
from privfed.methods.parts.synthesis import server
from privfed.methods.parts.synthesis.augmentation import Augmentation
from privfed.methods.parts.synthesis.sets import ImageOptimiser, SyntheticSets, mean_factors, starting_noise
from privfed.methods.parts.synthesis.settings import SynthesisMethod, SynthesisSettings
from privfed.models.networks.network import cross_entropy

_MOST_MATCHED = 512


class FedLapSettings(SynthesisSettings, server.ServerSettings):
    """`matching_steps` is the paper's R_b, `trajectories` R_i, `segments` R_o, `batches` N_b and `local_epochs` R_l."""

    trajectories: Count = 1
    segments: Count = 1
    batches: Count = 1
    local_epochs: Whole = 0
    batch_size: Count = 1
    sample_rate: Rate | None = None  # type: ignore[assignment]
    squared_weight: Weight = 0.0
    radius: Positive = 1.0
    radius_rule: Literal["min", "median", "mean", "max", "fixed"] = "fixed"
    radius_epochs: Count = 1
    radius_records: Count = 10**7


class FedLap(SynthesisMethod):
    """Clients send records whose gradients imitate their own, and the server trains on them within a radius."""

    Settings = FedLapSettings
    settings: FedLapSettings
    sends = "weights, synthetic sets, labels, radii (without DP)"

    def small(self, given: dict[str, Any]) -> dict[str, Any]:
        facts, is_crowd = self.facts, self.facts.is_crowd
        values = {
            **{"rounds": 10, "ipc": 1 if is_crowd else 10, "init": "real", "image_rate": 0.1, "squared_weight": 0.1},
            **{
                "segments": 1 if is_crowd else 2,
                "batches": 1 if is_crowd else 2,
                "matching_steps": 2 if is_crowd else 3,
            },
            **{"local_epochs": 2, "batch_size": 256, "server_epochs": 30, "server_batch": 512},
            **{"learning_rate": defaults.plain_learning_rate(facts), "radius": 3.0},
        }
        if facts.level == "none":
            values |= {"radius_rule": "max", "radius_epochs": 10, "radius_records": 256}
        if facts.level == "record":
            values |= {"init": "noise", "image_rate": 0.3, "squared_weight": 3.0, "radius": 1.0}
            values |= {"ipc": 10, "segments": 2, "batches": 3, "matching_steps": 2}
            values |= {} if "batch_size" in given else {"sample_rate": defaults.private_schedule(facts).sample_rate}
        if facts.level == "client":
            values |= server.client_level_defaults(facts, given, rounds=20, steps=4)
            values["learning_rate"] *= 2  # the cosine schedule halves it on average
        return values

    def paper(self, given: dict[str, Any]) -> dict[str, Any]:
        values: dict[str, Any] = {
            **{"rounds": 199, "ipc": 50, "segments": 5, "batches": 40, "matching_steps": 5, "local_epochs": 0},
            **{"radius": 10.0, "learning_rate": 0.1, "image_rate": 100.0, "server_epochs": 100, "sample_rate": None},
        }
        if self.facts.level == "none":
            values |= {"radius_rule": "min", "radius_epochs": 100, "radius_records": 10**7}
        if self.facts.level == "record":
            values |= {"rounds": 29, "ipc": 10, "trajectories": 4, "batches": 10, "local_epochs": 2}
            values |= {"radius": 1.5, "learning_rate": 0.002, "squared_weight": 0.0}
        return values

    def check(self) -> None:
        super().check()
        if self.settings.radius_rule != "fixed" and self.facts.level != "none":
            raise self.voids(
                "radius_rule", "a reported radius comes from the loss on raw records, so only 'fixed' is private"
            )
        server.check_weights(self)

    @property
    def sample_rates(self) -> list[float]:
        return [self.settings.sample_rate or min(1.0, self.settings.batch_size / size) for size in self.facts.sizes]

    def plans(self) -> list[Plan]:
        """At record level every batch is charged, even where a trajectory ends early."""
        settings = self.settings
        if self.facts.level == "client":
            return [server.client_level_plan(settings.participation, settings.rounds, settings.server_epochs)]
        rounds = most_rounds_taken(settings.rounds, self.facts.clients, settings.participation)
        steps = rounds * settings.trajectories * settings.segments * settings.batches
        return [Plan.repeated(GRADIENT, sample_rate=rate, steps=steps) for rate in self.sample_rates]

    def run(self, federation: Federation) -> Models:
        settings, weights, is_private = self.settings, federation.initial_weights(), self.facts.level == "record"
        if is_private:
            carried = starting_noise(federation, settings.ipc)[None].repeat_interleave(len(federation.everyone()), 0)
        for cohort in federation.rounds(settings.rounds, settings.participation):
            rate = max(1e-6, settings.learning_rate * (1 + math.cos(math.pi * federation.round / settings.rounds)) / 2)
            start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
            if is_private:
                sets = self._synthesise(
                    federation, cohort, SyntheticSets.of_every_class(carried[cohort.lanes]), start, rate
                )
                carried[cohort.lanes] = sets.x
            else:
                sets = SyntheticSets.of_held_classes(cohort, starting_noise(federation, settings.ipc), settings.init)
                sets = self._synthesise(federation, cohort, sets, start, rate)
            pool = server.Pool.of(federation, cohort, sets.upload(cohort), settings, settings.augmentation)
            radii = weights.new_full((federation.count,), settings.radius)
            if settings.radius_rule != "fixed":
                own = cohort.upload("radius", Kind.STATISTICS, self.find_radii(federation, cohort, sets, start, rate))
                radii = _by_rule(own.view(federation.count, -1), settings.radius_rule)
            weights = self.train_server(federation, pool, weights, rate, radii)
        return Models(weights)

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
            return cross_entropy(network.logits(weights[batch.clients], batch.x), batch.y)[..., None]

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
        """It stops after the first epoch that ends beyond the radius, and does not project back."""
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
