"""FedDM (Xiong et al., 2023), after a third-party implementation. The private forms are ours."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from accounting import Plan
from privfed.engine.channel import Kind
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.selection import most_rounds_taken
from privfed.methods.base import Count, Positive, Share, Weight
from privfed.methods.parts import defaults
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.synthesis import server
from privfed.methods.parts.synthesis.mean_matching import ClassSizes, MeanMatching, private_stages
from privfed.methods.parts.synthesis.sets import ImageOptimiser, SyntheticSets, starting_noise
from privfed.methods.parts.synthesis.settings import MeanMatchingSettings, SynthesisMethod


class FedDmSettings(MeanMatchingSettings, server.ServerSettings):
    radius: Positive = 1.0
    least_class_size: Count = 1
    momentum: Share = 0.0
    weight_decay: Weight = 0.0


class FedDm(SynthesisMethod):
    """Clients send records whose mean features and logits match their own, under networks near the global one."""

    Settings = FedDmSettings
    settings: FedDmSettings
    sends = "weights, synthetic sets, labels, noisy class counts"

    def small(self, given: dict[str, Any]) -> dict[str, Any]:
        facts, is_crowd = self.facts, self.facts.is_crowd
        values = {
            **{"rounds": 6, "ipc": 1 if is_crowd else 10, "init": "real", "matching_steps": 3 if is_crowd else 20},
            **{"image_rate": 0.1, "real_per_class": 32, "radius": 2.0, "server_epochs": 30, "server_batch": 512},
            **{"learning_rate": defaults.tidy(defaults.plain_learning_rate(facts) / 2), "momentum": 0.5},
        }
        if facts.level == "record":
            values |= {"init": "noise", "image_rate": 0.3, "histogram_share": self.affordable_histogram_share()}
            values |= {"rounds": 4, "ipc": 10, "matching_steps": 60, "radius": 6.0}
            values |= {"sample_rate": defaults.private_schedule(facts).sample_rate}
        if facts.level == "client":
            values |= server.client_level_defaults(facts, given, rounds=20, steps=4) | {"momentum": 0.0}
        return values

    def paper(self, given: dict[str, Any]) -> dict[str, Any]:
        values = {
            **{"rounds": 20, "ipc": 10, "matching_steps": 1000, "image_rate": 1.0, "real_per_class": 256},
            **{"radius": defaults.tidy(5 * (self.facts.parameters / 320_010) ** 0.5), "least_class_size": 10},
            **{"server_epochs": 500, "server_batch": 256, "learning_rate": 0.01, "momentum": 0.9, "weight_decay": 5e-4},
            "augmentation": "none",
        }
        return values | ({"matching_steps": 50} if self.facts.level == "record" else {})

    def check(self) -> None:
        super().check()
        server.check_weights(self)

    def plans(self) -> list[Plan]:
        facts, settings = self.facts, self.settings
        if facts.level == "client":
            return [server.client_level_plan(settings.participation, settings.rounds, settings.server_epochs)]
        steps = most_rounds_taken(settings.rounds, facts.clients, settings.participation) * settings.matching_steps
        return [Plan(private_stages(facts, settings, steps, share=1))] * facts.clients

    def run(self, federation: Federation) -> Models:
        settings, weights, sizes = self.settings, federation.initial_weights(), None
        if self.facts.level == "record":
            sizes = ClassSizes.release(federation, settings)
            carried = starting_noise(federation, settings.ipc)[None].repeat_interleave(len(sizes.sizes), 0)
            if settings.histogram_share:
                federation.everyone().upload("class counts", Kind.STATISTICS, sizes.weights)
        for cohort in federation.rounds(settings.rounds, settings.participation):
            start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
            if sizes is None:
                noise = starting_noise(federation, settings.ipc)
                sets = SyntheticSets.of_held_classes(cohort, noise, settings.init, settings.least_class_size)
                sets = self._match(federation, cohort, start, sets, None).upload(cohort)
            else:
                sets = SyntheticSets.of_every_class(carried[cohort.lanes])
                sets = self._match(federation, cohort, start, sets, sizes.of(cohort)).upload(cohort)
                carried[cohort.lanes], sets = sets.x, replace(sets, held=sizes.of(cohort).present)
            weights = self._train(federation, server.Pool.of(federation, cohort, sets, settings, "none"), weights)
        return Models(weights)

    def nearby(self, weights: Tensor, generator: np.random.Generator) -> Tensor:
        """w + clip_ρ(ξ) for ξ ~ N(0, I)."""
        shift = torch.from_numpy(generator.standard_normal((1, weights.shape[1]), dtype=np.float32))
        return weights + within_norm(shift, self.settings.radius)

    def _match(
        self, federation: Federation, cohort: Cohort, start: Tensor, sets: SyntheticSets, sizes: ClassSizes | None
    ) -> SyntheticSets:
        matching = MeanMatching(federation, cohort, self.settings, federation.network, with_logits=True, sizes=sizes)
        optimiser = ImageOptimiser(sets, self.settings, self.settings.matching_steps)
        generator = federation.round_generator("networks")
        for _ in federation.steps(self.settings.matching_steps if len(cohort) else 0):
            optimiser.step(matching.losses(sets, self.nearby(start, generator)))
        return sets.detached()

    def _train(self, federation: Federation, pool: server.Pool, start: Tensor) -> Tensor:
        settings, weights, velocity = self.settings, start, torch.zeros_like(start)
        for _ in federation.steps(settings.server_epochs):
            for gradient in pool.epoch():
                velocity = settings.momentum * velocity + gradient(weights) + settings.weight_decay * weights
                weights = start + within_norm(weights - settings.learning_rate * velocity - start, settings.radius)
        return weights
