"""FedL2G as its authors give it without DP."""

from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, func

from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ByClass
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.errors import InputError
from privfed.methods.base import Forward, Values, WarmUp, Weights
from privfed.methods.class_outputs import ClassDerivatives
from privfed.methods.fedl2g import presets
from privfed.methods.fedl2g.presets import FedL2gSettings
from privfed.methods.parts.guided import GuidedMethod
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.personal import Group, PersonalModels
from privfed.methods.parts.personal_training import batch_gradient

GUIDANCE = "guidance gradient"
_LARGEST_STEP = 100.0


class FedL2g(GuidedMethod):
    """FedL2G: the server learns guiding vectors, so that a step towards them lowers each client's loss on a quiz set.

    Reference: Zhang et al., "FedL2G: Learning to Guide Local Training in Heterogeneous Federated Learning", 2024.
    """

    Settings = FedL2gSettings
    settings: FedL2gSettings
    sends = "guiding vectors and their gradients"
    takes_batch_norm = True
    ablations: ClassVar = {"frozen guiding vectors": {"server_rate": 0}}

    @property
    def guides_features(self) -> bool:
        return self.settings.form == "feature"

    @property
    def least_studied(self) -> int:
        """The records that a client needs besides its quiz."""
        return self.settings.batch_size

    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        return (guided - targets).square().mean(2)

    def defaults(self, chosen: FedL2gSettings) -> Values:
        return presets.plain(self.facts, chosen)

    def check(self) -> None:
        settings, smallest = self.settings, min(self.facts.sizes)
        if smallest < settings.quiz_size + self.least_studied:
            raise InputError(
                f"quiz_size: the smallest client has {smallest} record(s), too few for a quiz of {settings.quiz_size} "
                f"and a batch of {settings.batch_size}. Lower those, or raise min_client_size"
            )

    def schedule(self) -> Schedule:
        return Schedule(self.settings.warmup_rounds + self.settings.rounds, participation=self.settings.participation)

    def run(self, federation: Federation) -> Models:
        settings, models = self.settings, PersonalModels(federation, self.settings.architectures, self.head_width)
        start = federation.public_generator("guiding vectors").standard_normal((self.facts.classes, self.width))
        guides = federation.for_server(federation.tensor(start))
        federation.track(models.result)
        for cohort in federation.rounds():
            copies = cohort.broadcast("guiding vectors", ByClass(guides))
            gradients, held = torch.zeros_like(copies), copies.new_zeros(copies.shape[:2], dtype=torch.bool)
            for group in models.groups(cohort):
                own = group.places
                weights, gradients[own], held[own] = self.local_round(federation, group, copies[own])
                models.store(group, weights)
            step = self.aggregate(cohort, gradients, held)
            guides = guides - settings.server_rate * within_norm(step.flatten(1), _LARGEST_STEP).view_as(step)
        return models.result()

    def class_outputs(self) -> ClassDerivatives:
        return ClassDerivatives(
            part=self.guided,
            untrained=lambda records: {"batch_size": records},
            architectures=self.settings.architectures,
            feature_width=self.head_width,
            quiz_size=self.settings.quiz_size,
            batch_size=self.settings.batch_size,
            warmup_rounds=self.settings.warmup_rounds,
        )

    def warm_up(self) -> WarmUp | None:
        settings, smallest = self.settings, {"quiz_size": 1, "batch_size": 1}
        rounds, architecture = settings.warmup_rounds, settings.architectures[0]
        return (
            WarmUp(rounds, architecture, ("quiz", "study"), smallest, self._replayed, self.head_width)
            if rounds
            else None
        )

    def _replayed(self, forward: Forward, weights: Weights, guides: Tensor, x: Tensor, y: Tensor) -> Tensor:
        losses = self.facts.task.losses

        def study_loss(own: Weights) -> Tensor:
            outputs = forward(own, x[1:])
            return (losses(outputs.logits, y[None, 1:]) + self.pull(self.guided(outputs), guides[y[1:]])).sum()

        gradient = func.grad(study_loss)(weights)
        trial = {name: weights[name] - self.settings.learning_rate * gradient[name] for name in weights}
        direction = func.grad(lambda own: losses(forward(own, x[:1]).logits, y[None, :1]).sum())(trial)
        guided, transposed, *_ = func.vjp(lambda own: self.guided(forward(own, x[1:])), weights)
        (derivative,) = func.vjp(transposed, torch.zeros_like(guided))[1]((direction,))
        return (torch.arange(len(guides), device=y.device) == y[1])[:, None] * derivative[0]

    def aggregate(self, cohort: Cohort, gradients: Tensor, held: Tensor) -> Tensor:
        """Each class's mean gradient, among the clients whose batch `held` it."""
        cohort.upload_held(GUIDANCE, ByClass(gradients).labelled(self.facts.classes), held)
        return cohort.total(gradients) / cohort.total(held.to(gradients.dtype)).clamp(min=1)[..., None]

    def local_round(self, federation: Federation, group: Group, guides: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The clients' new weights, their gradients for the guides, and the classes that those are for."""
        settings, weights, losses = self.settings, group.weights, partial(self.losses, guides, None)
        quiz, study = group.cohort.data.split_first(settings.quiz_size)
        if federation.round >= settings.warmup_rounds:
            weights = self.train(federation, group, study, losses)
        batch, trial = study.at_most(settings.batch_size), weights.clone()
        for part in batch.batches(group.network):
            share = part.mask.sum(1, keepdim=True).to(weights.dtype) / batch.counts[part.clients, None]
            trial.index_add_(
                0, part.clients, share * batch_gradient(group, weights, part, losses), alpha=-settings.learning_rate
            )
        direction = quiz.mean_gradient(group.network, trial)
        derivatives = partial(self._derivatives, group, weights, direction)
        sums = batch.sums(derivatives, self.width, by_class=True, training=group.network)
        return weights, self._scaled(sums, batch.counts.clamp(min=1)), batch.class_counts > 0

    def _derivatives(self, group: Group, weights: Tensor, direction: Tensor, batch: Batch) -> Tensor:
        network = group.network.in_training(batch.mask)
        return network.derivative_along(weights[batch.clients], direction[batch.clients], batch.x, self.guided)

    def _scaled(self, sums: Tensor, batch_sizes: Tensor) -> Tensor:
        """π[c] = (2η/(|B|·M))·Σ J·d over the batch's records of class c."""
        return sums * (2 * self.settings.learning_rate / self.width) / batch_sizes[:, None, None]
