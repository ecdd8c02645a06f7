"""DeSA under DP: the authors' private anchors, and our sound forms at both levels."""

import math
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ClassCounts, Logits, SyntheticSet
from privfed.engine.schedule import GRADIENT, ClientSums, RecordSums, Schedule
from privfed.methods.base import Values
from privfed.methods.desa import losses, presets
from privfed.methods.desa.algorithm import LOGITS, Desa
from privfed.methods.desa.anchors import average_sets, matched, synthesise
from privfed.methods.desa.draws import Draws
from privfed.methods.desa.gossip import Graph
from privfed.methods.desa.presets import DesaSettings
from privfed.methods.desa.training import Lesson
from privfed.methods.parts.synthesis.mean_matching import ClassSizes, NoisyMeanMatching, histogram_sums, matching_sums
from privfed.methods.parts.synthesis.sets import SYNTHETIC_SET, SyntheticSets
from privfed.models.networks.network import Outputs

ANCHORS = "anchors"
_SHARE_SCALE = 0.5
_LARGEST_SIZE = 1.5


class _PrivateAnchors(Desa):
    """Anchors from noisy class means."""

    levels = ("record",)

    def defaults(self, chosen: DesaSettings) -> Values:
        """The preset's values for record level."""
        return presets.record_level(self.facts, chosen)

    def anchors(self, federation: Federation, graph: Graph) -> Tensor:
        """The mean of sets that were matched to noisy class means, weighted by noisy counts if there are any."""
        settings, everyone = self.settings, federation.everyone()
        classes, network = ClassSizes.release(federation, settings), federation.network_named(settings.synthesis_model)
        draws, sizes = Draws(federation, settings), classes.sizes[everyone]
        matching = NoisyMeanMatching(federation, everyone, settings, network, with_logits=False, sizes=sizes)
        sets = matched(matching, SyntheticSets.of_every_class(draws.noise(everyone)), draws)
        is_weighted = settings.anchor_weights == "class-share" and settings.histogram_share > 0
        return average_sets(everyone, graph, sets, classes.weights if is_weighted else None)

    def _anchor_sums(self, share: float) -> tuple[RecordSums, ...]:
        return *histogram_sums(self.settings, share), matching_sums(self.settings, share)


class PublishedDesa(_PrivateAnchors):
    """The paper's private DeSA: the anchors get noise, and the training that follows gets none."""

    variants = ("published",)

    def schedule(self) -> Schedule:
        """The anchors take the whole budget."""
        return replace(super().schedule(), besides=self._anchor_sums(share=1))

    def notes(self) -> list[str]:
        """What the claimed ε leaves out."""
        return ["The claimed ε is the anchors' alone. The logits come from models trained on raw records."]


class PrivateLesson(Lesson):
    """A round's training by DP-SGD. What reads only the anchors is added without clipping or noise."""

    def train(self, weights: Tensor) -> Tensor:
        """The weights after `local_steps`, each on a Poisson batch of records and a batch of anchors."""
        settings, network, sizes = self.settings, self.network, self.cohort.nominal_sizes
        own_share = sizes / (sizes + self.anchors.shape[1])
        for step in self.federation.steps(settings.local_steps):
            taught, contrasted = self._anchor_batches(0, self.federation.round * settings.local_steps + step)
            features = network.forward(weights, self.anchors[:, contrasted]).features
            loss = partial(self._record_losses, features, contrasted // settings.ipc)
            own = self.cohort.mean_gradient(weights, settings.sample_rate, settings.clip, loss=loss, network=network)
            anchor_loss = partial(self._anchor_loss, taught, 1 - own_share)
            public = network.gradient_of(weights, self.anchors[:, taught], anchor_loss)
            weights = weights - settings.learning_rate * (own_share[:, None] * own + public)
        return weights

    def _record_losses(self, anchors: Tensor, labels: Tensor, batch: Batch, outputs: Outputs) -> Tensor:
        contrast = losses.contrast_with_anchors(outputs.features, batch.y, anchors[batch.clients], labels[None])
        fit = self.network.task.losses(outputs.logits, batch.y)
        return self.settings.ce_weight * fit + self.settings.reg_weight * contrast

    def _anchor_loss(self, rows: Tensor, share: Tensor, outputs: Outputs) -> Tensor:
        settings, y = self.settings, (rows // self.settings.ipc).expand(len(share), -1)
        taught = losses.distillation_loss(outputs.logits, y, self.teacher[:, rows], settings.temperature)
        fit = self.network.task.losses(outputs.logits, y).mean(1)
        return settings.ce_weight * share * fit + settings.kd_weight * taught


class RecordDesa(_PrivateAnchors):
    """DeSA at record level: the training is DP-SGD too, so the logits are covered."""

    lesson_type = PrivateLesson

    def schedule(self) -> Schedule:
        """The anchors' releases once, and steps of DP-SGD in each round."""
        settings = self.settings
        training = RecordSums(GRADIENT, settings.sample_rate, settings.local_steps, 1 - settings.anchor_share)
        return replace(super().schedule(), each_round=(training,), besides=self._anchor_sums(settings.anchor_share))


class ClientDesa(Desa):
    """DeSA at client level: the anchors and each round's teacher are noisy sums, which no peer sees the parts of."""

    levels = ("client",)

    def defaults(self, chosen: DesaSettings) -> Values:
        """The preset's values for client level."""
        return presets.client_level(self.facts, chosen)

    def check_peers(self, graph: Graph) -> None:
        """Refuse any graph or teacher that shows a peer one client's message."""
        if not (graph.is_complete and self.settings.teacher == "mean"):
            raise self.voids("teacher" if graph.is_complete else "graph", "a peer would see a single client's message")

    def schedule(self) -> Schedule:
        """One noisy mean of the sets, and one of the logits in each round."""
        settings, share = self.settings, self.settings.anchor_share
        teacher, anchors = ClientSums(LOGITS, share=1 - share), ClientSums(ANCHORS, share=share)
        return Schedule(settings.rounds, (teacher,), settings.participation, besides=(anchors,))

    def trusted(self) -> tuple[str, ...]:
        """With no server, a secure sum stands in for the aggregator."""
        return ("secure sum",)

    def notes(self) -> list[str]:
        """What is simulated, and what is not covered."""
        return [
            "Secure sums are simulated. A client's data is hidden from the other clients' models, and not from its own."
        ]

    def anchors(self, federation: Federation, graph: Graph) -> Tensor:
        """Every client's copy of the noisy mean of all sets."""
        with federation.sample_clients(1) as cohort:
            released = _tamed(self._noisy_anchors(cohort, synthesise(federation, cohort, self.settings)))
        copies = federation.everyone().broadcast(ANCHORS, SyntheticSet(released.flatten(1, 2)))
        return copies.unflatten(1, released.shape[1:3])

    def teachers(self, federation: Federation, graph: Graph, cohort: Cohort, own: Logits) -> tuple[Cohort, Tensor]:
        """Centring each row saves norm, and leaves the softmax as it was. `logit_clip` bounds their typical size."""
        logits, everyone = cohort.hand_over(LOGITS, own), federation.everyone()
        clip = self.settings.logit_clip * math.sqrt(logits.shape[1:].numel())
        released = cohort.noisy_mean(LOGITS, logits - logits.mean(2, keepdim=True), clip)
        return everyone, everyone.broadcast(LOGITS, Logits(released))

    def _noisy_anchors(self, cohort: Cohort, sets: Tensor) -> Tensor:
        """One release. `anchor_clip` is in units of the length of one class's records, if their values are about ±1."""
        classes, length = self.facts.classes, math.sqrt(sets.shape[2:].numel())
        clip = self.settings.anchor_clip * length
        cohort.hand_over(SYNTHETIC_SET, SyntheticSet(sets.flatten(1, 2)))
        if self.settings.anchor_weights == "uniform":
            return cohort.noisy_mean(ANCHORS, sets, clip * math.sqrt(classes))
        shares = (cohort.data.class_counts / cohort.data.counts.clamp(min=1)[:, None]).to(sets.dtype)
        cohort.hand_over("class count shares", ClassCounts(shares))
        rows = torch.cat([sets.flatten(2), sets.new_full((*shares.shape, 1), _SHARE_SCALE * length)], 2)
        released = cohort.noisy_mean(ANCHORS, shares[..., None] * rows, clip)
        noisy_shares = (released[..., -1:] / (_SHARE_SCALE * length)).clamp(min=0.25 / classes)
        return (released[..., :-1] / noisy_shares).view(len(released), *sets.shape[1:])


def _tamed(anchors: Tensor) -> Tensor:
    """With few clients the anchors are mostly noise, at a size on which training would diverge."""
    sizes = anchors.flatten(3).square().mean(3).sqrt()
    return anchors / (sizes / _LARGEST_SIZE).clamp(min=1).view(*sizes.shape, *[1] * (anchors.dim() - 3))


FORMS = (Desa, RecordDesa, ClientDesa, PublishedDesa)
