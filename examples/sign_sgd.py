"""SignSGD with a majority vote, as a method of your own.

privfed run --method examples/sign_sgd.py:SignSGD --epsilon 3
privfed audit --method examples/sign_sgd.py:SignSGD --privacy record --epsilon 3
"""

from pydantic import Field

from privfed.methods import ClientSums, Gradient, Method, Models, ModelWeights, RecordSums, Schedule, Settings


class SignSettings(Settings):
    """A study file sets these under [settings.SignSGD]."""

    rounds: int = Field(40, ge=1)
    step: float = Field(0.02, gt=0)
    sample_rate: float = Field(0.5, gt=0, le=1)
    clip: float = Field(1.0, gt=0)


class SignSGD(Method):
    """Clients send the sign of their gradient, and the server steps against the way that most of them point."""

    Settings = SignSettings
    sends = "weights, signs of gradients"

    def schedule(self):
        """Each privacy level adds its noise to one of these sums, and the study calibrates that to its ε."""
        return Schedule(self.settings.rounds, (RecordSums("gradient", self.settings.sample_rate), ClientSums("votes")))

    def run(self, federation):
        """Written as for one federation. Every tensor has a leading axis that the engine looks after."""
        settings, weights = self.settings, federation.initial_weights()
        federation.track(lambda: Models(weights))
        for cohort in federation.rounds():
            start = cohort.broadcast("weights", ModelWeights(weights))
            # At record level this is the release "gradient", so its sign costs nothing more.
            gradients = cohort.mean_gradient(start, settings.sample_rate, settings.clip)
            tally = cohort.aggregate("votes", Gradient(gradients.sign()), settings.clip)
            weights = weights - settings.step * tally.sign()
        return Models(weights)
