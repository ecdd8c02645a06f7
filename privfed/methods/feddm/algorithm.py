"""FedDM without DP."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ModelWeights
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.methods.base import Values
from privfed.methods.feddm import presets
from privfed.methods.feddm.presets import FedDmSettings
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.synthesis.mean_matching import MeanMatching
from privfed.methods.parts.synthesis.server import Pool
from privfed.methods.parts.synthesis.sets import ImageOptimiser, SyntheticSets, starting_noise
from privfed.methods.parts.synthesis.settings import SynthesisMethod


class FedDm(SynthesisMethod):
    """FedDM: clients send records whose mean features and logits match their own, under networks near the server's.

    Reference: Xiong et al., "FedDM: Iterative Distribution Matching for Communication-Efficient Federated Learning",
    2023.
    """

    Settings = FedDmSettings
    settings: FedDmSettings
    sends = "weights, synthetic sets, labels, noisy class counts"
    pool_type: ClassVar[type[Pool]] = Pool

    def defaults(self, chosen: FedDmSettings) -> Values:
        return presets.plain(self.facts, chosen)

    def schedule(self) -> Schedule:
        return Schedule(self.settings.rounds, participation=self.settings.participation)

    def run(self, federation: Federation) -> Models:
        settings, weights = self.settings, federation.initial_weights()
        federation.track(lambda: Models(weights))
        for cohort in federation.rounds():
            noise = starting_noise(federation, settings.ipc)
            sets = SyntheticSets.of_held_classes(cohort, noise, settings.init, settings.least_class_size)
            matching = MeanMatching(federation, cohort, settings, federation.network, with_logits=True)
            weights = self.train_server(federation, cohort, weights, self.matched(matching, weights, sets))
        return Models(weights)

    def matched(self, matching: MeanMatching, weights: Tensor, sets: SyntheticSets) -> SyntheticSets:
        """The clients' part of a round: they get the weights, match their sets, and send those."""
        federation, cohort, steps = matching.federation, matching.cohort, self.settings.matching_steps
        start = cohort.broadcast("weights", ModelWeights(weights))
        optimiser, generator = ImageOptimiser(sets, self.settings, steps), federation.round_generator("networks")
        for _ in federation.steps(steps if len(cohort) else 0):
            optimiser.step(matching.losses(sets, self.nearby(start, generator)))
        return sets.detached().upload(cohort)

    def nearby(self, weights: Tensor, generator: np.random.Generator) -> Tensor:
        """w + clip_ρ(ξ) for ξ ~ N(0, I)."""
        shift = weights.new_tensor(generator.standard_normal((1, weights.shape[1]), dtype=np.float32))
        return weights + within_norm(shift, self.settings.radius)

    def train_server(self, federation: Federation, cohort: Cohort, start: Tensor, sets: SyntheticSets) -> Tensor:
        """The server's new weights: SGD on the sets, projected back to within the radius."""
        settings, weights, velocity = self.settings, start, torch.zeros_like(start)
        pool = self.pool_type(federation, cohort, sets, settings, "none")
        for _ in federation.steps(settings.server_epochs):
            for gradient in pool.epoch():
                velocity = settings.momentum * velocity + gradient(weights) + settings.weight_decay * weights
                weights = start + within_norm(weights - settings.learning_rate * velocity - start, settings.radius)
        return weights
