"""SignSGD with a majority vote, as a method of your own.

privfed run --method examples/sign_sgd.py:SignSGD --epsilon 3
privfed audit --method examples/sign_sgd.py:SignSGD --privacy record --epsilon 3
"""

from pydantic import Field

from accounting import Plan
from privfed.methods import Kind, Method, Models, Settings


class SignSettings(Settings):
    """A study file sets these under [settings.SignSGD]."""

    rounds: int = Field(40, ge=1)
    step: float = Field(0.02, gt=0)
    sample_rate: float = Field(0.5, gt=0, le=1)
    clip: float = Field(1.0, gt=0)


class SignSGD(Method):
    """Clients send the sign of their gradient, and the server steps the way that most of them point."""

    Settings = SignSettings
    sends = "weights, signs of gradients"

    def plans(self):
        """What each party that adds noise will release. The study calibrates the noise to its ε."""
        rounds = self.settings.rounds
        if self.facts.level == "client":
            return [Plan.repeated("votes", sample_rate=1, steps=rounds)]
        return [Plan.repeated("gradient", sample_rate=self.settings.sample_rate, steps=rounds)] * self.facts.clients

    def run(self, federation):
        """Written as for one federation. Every tensor has a leading axis that the engine looks after."""
        settings, weights = self.settings, federation.initial_weights()
        rates = [settings.sample_rate] * self.facts.clients
        for cohort in federation.rounds(settings.rounds):
            start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
            # At record level this is the planned release "gradient", so its sign costs nothing more.
            gradients = cohort.mean_gradient(start, rates, settings.clip)
            votes = cohort.upload("votes", Kind.UPDATE, -gradients.sign())
            if self.facts.level == "client":
                tally = cohort.noisy_mean("votes", votes, settings.clip)
            else:
                tally = cohort.mean(votes)
            weights = weights + settings.step * tally.sign()
        return Models(weights)
