"""FedL2G under DP: the authors' noise, and our sound forms at both levels."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from accounting.mechanisms.clipping import Contributed, Vectors
from privfed.engine.batches import Batch, RecordGradients
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ByClass
from privfed.engine.schedule import GRADIENT, ClientSums, RecordSums, Schedule
from privfed.methods.base import Values
from privfed.methods.fedl2g import presets
from privfed.methods.fedl2g.algorithm import GUIDANCE, FedL2g
from privfed.methods.fedl2g.presets import FedL2gSettings
from privfed.methods.parts.personal import Group

QUIZ = "quiz gradient"


class PublishedFedL2g(FedL2g):
    """The paper's noise: the gradients are shrunk and noised, and nothing bounds one record's effect on them."""

    levels = ("record",)
    variants = ("published",)

    def schedule(self) -> Schedule:
        return replace(super().schedule(), each_round=(RecordSums(GUIDANCE, claimed=True),))

    def notes(self) -> list[str]:
        return ["The authors state no ε. The claim of one Gaussian release a round is our reading."]

    def aggregate(self, cohort: Cohort, gradients: Tensor, held: Tensor) -> Tensor:
        kept = 1 - self.settings.shrink
        noisy = cohort.add_claimed_noise(GUIDANCE, kept * gradients, kept * self.settings.guide_clip)
        return super().aggregate(cohort, noisy * held[..., None], held)


class _EveryClass(FedL2g):
    """Clients send a gradient for every class, so that the message's shape reveals nothing."""

    def aggregate(self, cohort: Cohort, gradients: Tensor, held: Tensor) -> Tensor:
        return cohort.aggregate(GUIDANCE, ByClass(gradients), self.settings.guide_clip)


class RecordFedL2g(_EveryClass):
    """FedL2G at record level: the study steps, the quiz's gradient and the guides' gradient are all releases."""

    levels = ("record",)
    least_studied = 1

    def defaults(self, chosen: FedL2gSettings) -> Values:
        return presets.record_level(self.facts, chosen)

    def schedule(self) -> Schedule:
        """Warm-up is charged too. Quiz and study releases add up, since no ledger sees that they are disjoint."""
        settings, rounds, share = self.settings, super().schedule(), self.settings.guide_share
        turns = rounds.turns(self.facts.clients)
        steps = RecordSums(
            GRADIENT, settings.sample_rate, min(turns, settings.rounds) * settings.local_steps + turns, 1 - share
        )
        each_round = RecordSums(QUIZ, share=share / 2), RecordSums(GUIDANCE, settings.sample_rate, share=share / 2)
        return replace(rounds, each_round=each_round, besides=(steps,))

    def local_round(self, federation: Federation, group: Group, guides: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each record joins the quiz by its own coin: by position, one more record would move another."""
        settings, cohort, network, weights = self.settings, group.cohort, group.network, group.weights
        quiz_shares, loss = settings.quiz_size / cohort.nominal_sizes[:, None], partial(self.losses, guides, None)

        def studied(batch: Batch) -> Tensor:
            return (cohort.own_coins(batch) >= quiz_shares[batch.clients]).to(weights.dtype)

        def step(weights: Tensor) -> Tensor:
            rate, clip = settings.sample_rate, settings.clip
            gradient = cohort.mean_gradient(weights, rate, clip, loss=loss, weigh=studied, network=network)
            return weights - settings.learning_rate * gradient / (1 - quiz_shares)

        def derivatives(batch: Batch) -> Contributed:
            return Contributed(Vectors(self._derivatives(group, weights, direction, batch)), studied(batch))

        for _ in federation.steps(settings.local_steps if federation.round >= settings.warmup_rounds else 0):
            weights = step(weights)
        quizzed = RecordGradients(network, step(weights), weigh=lambda batch: 1 - studied(batch))
        direction = cohort.noisy_sum(QUIZ, quizzed, clip=settings.clip, size=network.size, network=network)
        direction /= settings.quiz_size
        sums = cohort.noisy_sum(
            GUIDANCE, derivatives, clip=settings.guide_clip, size=self.width, by_class=True, network=network
        )
        expected = settings.sample_rate * (cohort.nominal_sizes - settings.quiz_size)
        return weights, self._scaled(sums, expected), sums.new_ones(sums.shape[:2], dtype=torch.bool)


class ClientFedL2g(_EveryClass):
    """FedL2G at client level: the mean of the guides' gradients is noisy."""

    levels = ("client",)

    def schedule(self) -> Schedule:
        return replace(super().schedule(), each_round=(ClientSums(GUIDANCE),))


FORMS = (FedL2g, RecordFedL2g, ClientFedL2g, PublishedFedL2g)
