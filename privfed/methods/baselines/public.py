"""What the public split achieves by itself: the reference for methods that learn from it."""

from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.methods.base import Method
from privfed.methods.parts import defaults

_STEPS, _BATCH = 500, 64


class PublicOnly(Method):
    """SGD on the public split with its labels. No client takes part."""

    levels = ("none",)
    sends = "nothing"

    def schedule(self) -> Schedule:
        return Schedule(rounds=0)

    def run(self, federation: Federation) -> Models:
        public, network = federation.public_records(), federation.network
        generator = federation.public_generator("batches")
        weights, factors = network.initial_weights[None], federation.tensor([[1 / _BATCH] * _BATCH])
        for _ in federation.steps(_STEPS):
            rows = federation.tensor(generator.integers(len(public.y), size=(1, _BATCH)))
            gradient = network.gradient_sum(weights, public.x[rows], public.y[rows], factors)
            weights = weights - defaults.plain_learning_rate(self.facts) * gradient
        return Models(federation.for_server(weights[0]))
