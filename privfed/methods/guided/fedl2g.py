"""FedL2G (Zhang et al., 2024). The private forms are ours."""

from functools import partial
from typing import Any, ClassVar, Literal

import torch
from torch import Tensor, func

from accounting import Plan, Release, Stage
from accounting.mechanisms.clipping import Contributed, Vectors
from privfed.engine.channel import Kind
from privfed.engine.cohort import GRADIENT, Cohort
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.record_sample import Batch
from privfed.engine.selection import most_rounds_taken
from privfed.errors import InputError
from privfed.methods.base import Count, Forward, Positive, Share, WarmUp, Weight, Weights, Whole
from privfed.methods.guided.base import GuidedMethod, GuidedSettings, batch_gradient
from privfed.methods.parts import budget, defaults
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.personal import Group, PersonalModels
from privfed.models.networks.network import cross_entropy

GUIDANCE, QUIZ = "guidance gradient", "quiz gradient"
_LARGEST_STEP = 100.0


class FedL2gSettings(GuidedSettings):
    form: Literal["feature", "logit"] = "feature"
    warmup_rounds: Whole = 0
    quiz_size: Count = 1
    server_rate: Weight = 0.0
    guide_clip: Positive = 1.0
    shrink: Share = 0.1


class FedL2g(GuidedMethod):
    """The server learns guiding vectors, so that a step towards them lowers each client's loss on its quiz set."""

    Settings = FedL2gSettings
    settings: FedL2gSettings
    variants = ("sound", "published")
    published_levels = ("record",)
    sends = "guiding vectors and their gradients"
    controls: ClassVar = {"frozen guiding vectors": {"server_rate": 0}}

    @property
    def guides_features(self) -> bool:
        return self.settings.form == "feature"

    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        return (guided - targets).square().mean(2)

    def defaults(self, chosen: Any) -> dict[str, Any]:
        values, is_feature = super().defaults(chosen), chosen.form == "feature"
        values |= {"warmup_rounds": 2, "quiz_size": max(1, min(10, min(self.facts.sizes) // 5))}
        values |= {"server_rate": 100.0 if is_feature else 10.0, "guide_clip": 0.004 if is_feature else 0.017}
        if self._is_private:
            values |= {"guide_clip": 1.0, "server_rate": 10.0 if is_feature else 1.0}
        elif self.facts.level == "record":
            values["learning_rate"] = defaults.tidy(defaults.plain_learning_rate(self.facts) / 2)
        if chosen.preset == "paper":
            values |= {
                "warmup_rounds": 50,
                "quiz_size": 10,
                "learning_rate": 0.01,
                "server_rate": 100.0 if is_feature else 0.1,
            }
        return values

    def check(self) -> None:
        settings, smallest = self.settings, min(self.facts.sizes)
        if smallest < settings.quiz_size + (1 if self._is_private else settings.batch_size):
            raise InputError(
                f"quiz_size: the smallest client has {smallest} record(s), too few for a quiz of {settings.quiz_size} "
                f"and a batch of {settings.batch_size}. Lower those, or raise min_client_size"
            )

    def notes(self) -> list[str]:
        ours = "The authors state no ε. The claim of one Gaussian release a round is our reading."
        return [ours] if self.variant == "published" else super().notes()

    @property
    def _is_private(self) -> bool:
        return self.facts.level == "record" and self.variant == "sound"

    def plans(self) -> list[Plan]:
        """Warm-up is charged too. Quiz and study releases add up, since no ledger sees that they are disjoint."""
        facts, settings = self.facts, self.settings
        rounds = settings.rounds + settings.warmup_rounds
        if facts.level == "client":
            return [Plan.repeated(GUIDANCE, sample_rate=settings.participation, steps=rounds)]
        turns = most_rounds_taken(rounds, facts.clients, settings.participation)
        if self.variant == "published":
            return [Plan((Stage((Release(GUIDANCE),), 1, turns, claimed=True),))] * facts.clients
        steps = min(turns, settings.rounds) * settings.local_steps + turns
        stages = (
            budget.stage(facts, GRADIENT, settings.sample_rate, steps, 1 - settings.guide_share),
            budget.stage(facts, QUIZ, 1, turns, settings.guide_share / 2),
            budget.stage(facts, GUIDANCE, settings.sample_rate, turns, settings.guide_share / 2),
        )
        return [Plan(stages)] * facts.clients

    def run(self, federation: Federation) -> Models:
        settings, models = self.settings, PersonalModels(federation, self.settings.architectures)
        start = federation.public_generator("guiding vectors").standard_normal((1, self.facts.classes, self.width))
        guides = torch.from_numpy(start).to(federation.records.x.dtype).repeat(federation.count, 1, 1)
        for cohort in federation.rounds(settings.warmup_rounds + settings.rounds, settings.participation):
            copies = cohort.broadcast("guiding vectors", Kind.CLASS_VECTORS, guides)
            gradients, held = torch.zeros_like(copies), torch.zeros(copies.shape[:2], dtype=torch.bool)
            for group in models.groups(cohort):
                work = self._private_round if self._is_private else self._plain_round
                weights, gradients[group.places], held[group.places] = work(federation, group, copies[group.places])
                models.store(group, weights)
            step = self._aggregate(cohort, gradients, held)
            guides = guides - settings.server_rate * within_norm(step.flatten(1), _LARGEST_STEP).view_as(step)
        return models.result()

    def warm_up(self) -> WarmUp | None:
        settings, smallest = self.settings, {"quiz_size": 1, "batch_size": 1}
        rounds, architecture = settings.warmup_rounds, settings.architectures[0]
        return WarmUp(rounds, architecture, ("quiz", "study"), smallest, self._replayed) if rounds else None

    def _replayed(self, forward: Forward, weights: Weights, guides: Tensor, x: Tensor, y: Tensor) -> Tensor:
        def study_loss(own: Weights) -> Tensor:
            outputs = forward(own, x[1:])
            return (cross_entropy(outputs.logits, y[None, 1:]) + self.pull(self.guided(outputs), guides[y[1:]])).sum()

        gradient = func.grad(study_loss)(weights)
        trial = {name: weights[name] - self.settings.learning_rate * gradient[name] for name in weights}
        direction = func.grad(lambda own: cross_entropy(forward(own, x[:1]).logits, y[None, :1]).sum())(trial)
        guided, transposed, *_ = func.vjp(lambda own: self.guided(forward(own, x[1:])), weights)
        (derivative,) = func.vjp(transposed, torch.zeros_like(guided))[1]((direction,))
        return (torch.arange(len(guides), device=y.device) == y[1])[:, None] * derivative[0]

    def _aggregate(self, cohort: Cohort, gradients: Tensor, held: Tensor) -> Tensor:
        settings = self.settings
        if self.facts.level == "client":
            return cohort.noisy_mean(
                GUIDANCE, cohort.upload(GUIDANCE, Kind.CLASS_VECTORS, gradients), settings.guide_clip
            )
        if self._is_private:
            return cohort.mean(cohort.upload(GUIDANCE, Kind.CLASS_VECTORS, gradients))
        if self.variant == "published":
            kept = 1 - settings.shrink
            gradients = (
                cohort.add_claimed_noise(GUIDANCE, kept * gradients, kept * settings.guide_clip) * held[..., None]
            )
        cohort.upload_rows(GUIDANCE, Kind.CLASS_VECTORS, gradients, held)
        return cohort.total(gradients) / cohort.total(held.to(gradients.dtype)).clamp(min=1)[..., None]

    def _plain_round(self, federation: Federation, group: Group, guides: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        settings, weights, losses = self.settings, group.weights, partial(self.losses, guides, None)
        quiz, study = group.cohort.data.split_first(settings.quiz_size)
        if federation.round >= settings.warmup_rounds:
            weights = self.train(federation, group, study, losses)
        batch, trial = study.at_most(settings.batch_size), weights.clone()
        for part in batch.batches():
            share = part.mask.sum(1, keepdim=True).to(weights.dtype) / batch.counts[part.clients, None]
            trial.index_add_(
                0, part.clients, share * batch_gradient(group, weights, part, losses), alpha=-settings.learning_rate
            )
        direction = quiz.mean_gradient(group.network, trial)
        sums = batch.sums(partial(self._derivatives, group, weights, direction), self.width, by_class=True)
        return weights, self._scaled(sums, batch.counts.clamp(min=1)), batch.class_counts > 0

    def _private_round(self, federation: Federation, group: Group, guides: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each record joins the quiz by its own coin: by position, one more record would move another."""
        settings, cohort, network, weights = self.settings, group.cohort, group.network, group.weights
        sizes = torch.from_numpy(cohort.sizes).to(weights.dtype)
        quiz_shares = settings.quiz_size / sizes

        def studied(batch: Batch) -> Tensor:
            return (cohort.own_coins(batch) >= quiz_shares[batch.clients, None]).to(weights.dtype)

        def step(weights: Tensor) -> Tensor:
            return self.private_step(group, weights, partial(self.losses, guides, None), studied, 1 - quiz_shares)

        for _ in federation.steps(settings.local_steps if federation.round >= settings.warmup_rounds else 0):
            weights = step(weights)
        trial = step(weights)

        def quizzed(batch: Batch) -> Contributed:
            return Contributed(network.record_gradients(trial[batch.clients], batch.x, batch.y), 1 - studied(batch))

        def derivatives(batch: Batch) -> Contributed:
            return Contributed(Vectors(self._derivatives(group, weights, direction, batch)), studied(batch))

        with cohort.sample_records(1) as sample:
            direction = (
                sample.noisy_sum(QUIZ, quizzed, clip=settings.clip, size=network.size, network=network)
                / settings.quiz_size
            )
        with cohort.sample_records(settings.sample_rate) as sample:
            sums = sample.noisy_sum(
                GUIDANCE, derivatives, clip=settings.guide_clip, size=self.width, by_class=True, network=network
            )
        expected = settings.sample_rate * (sizes - settings.quiz_size)
        return weights, self._scaled(sums, expected), torch.ones(sums.shape[:2], dtype=torch.bool)

    def _derivatives(self, group: Group, weights: Tensor, direction: Tensor, batch: Batch) -> Tensor:
        return group.network.derivative_along(weights[batch.clients], direction[batch.clients], batch.x, self.guided)

    def _scaled(self, sums: Tensor, batch_sizes: Tensor) -> Tensor:
        """π[c] = (2η/(|B|·M))·Σ J·d over the batch's records of class c."""
        return sums * (2 * self.settings.learning_rate / self.width) / batch_sizes[:, None, None]
