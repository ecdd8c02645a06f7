"""What the public split achieves by itself: the reference for methods that learn from it."""

import torch

from accounting import Plan
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.methods.base import Method
from privfed.methods.parts import defaults

_STEPS, _BATCH = 500, 64


class PublicOnly(Method):
    """SGD on the public split with its labels. No client takes part."""

    levels = ("none",)
    sends = "nothing"

    def plans(self) -> list[Plan]:
        return []

    def run(self, federation: Federation) -> Models:
        public, network, generator = (
            federation.public_records(),
            federation.network,
            federation.public_generator("batches"),
        )
        weights, factors = network.initial_weights[None], torch.full((1, _BATCH), 1 / _BATCH)
        for _ in federation.steps(_STEPS):
            rows = torch.from_numpy(generator.integers(len(public.y), size=(1, _BATCH)))
            gradient = network.gradient_sum(weights, public.x[rows], public.y[rows], factors)
            weights = weights - defaults.plain_learning_rate(self.facts) * gradient
        return Models(weights.repeat(federation.count, 1))
