"""One round of local training, for clients of one architecture."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from accounting.mechanisms.clipping import Contributions
from privfed.engine.cohort import GRADIENT, Cohort
from privfed.engine.federation import Federation
from privfed.engine.record_sample import Batch
from privfed.methods.desa import losses
from privfed.methods.desa.settings import DesaSettings
from privfed.methods.parts.synthesis.sets import mean_factors
from privfed.models.networks.network import Network, Outputs, cross_entropy


@dataclass(frozen=True)
class Lesson:
    """`anchors` is [clients, anchors, …] in class order, and `teacher` their logits, which are fixed for the round."""

    federation: Federation
    cohort: Cohort
    settings: DesaSettings
    network: Network
    anchors: Tensor
    teacher: Tensor

    def train(self, weights: Tensor) -> Tensor:
        """Epochs over the shuffled union of a client's records and the anchors."""
        settings, weights = self.settings, weights.clone()
        for epoch in self.federation.steps(settings.local_epochs):
            batches = self.cohort.data.epoch(settings.batch_size, extra=self.anchors.shape[1])
            for step, (batch, numbers) in enumerate(batches):
                clients, is_anchor = batch.clients[:, None], numbers >= 0
                x, y = batch.x, torch.where(is_anchor, numbers // settings.ipc, batch.y)
                x[is_anchor] = self.anchors[clients, numbers][is_anchor]
                rows = torch.cat(self._anchor_batches(epoch, step))
                loss = partial(self._loss, y, batch.mask, rows, self.teacher[batch.clients])
                gradient = self.network.gradient_of(
                    weights[batch.clients], torch.cat([x, self.anchors[clients, rows]], 1), loss
                )
                weights.index_add_(0, batch.clients, gradient, alpha=-settings.learning_rate)
        return weights

    def train_privately(self, weights: Tensor) -> Tensor:
        """DP-SGD on the records. What reads only the anchors is added without clipping or noise."""
        settings, sizes = self.settings, torch.from_numpy(self.cohort.sizes).to(weights.dtype)[:, None]
        own_share = sizes / (sizes + self.anchors.shape[1])
        for step in self.federation.steps(settings.local_steps):
            taught, contrasted = self._anchor_batches(0, self.federation.round * settings.local_steps + step)
            features = self.network.forward(weights, self.anchors[:, contrasted]).features
            with self.cohort.sample_records(settings.sample_rate) as sample:
                gradients = partial(self._record_gradients, weights, features, contrasted // settings.ipc)
                total = sample.noisy_sum(
                    GRADIENT, gradients, clip=settings.clip, size=self.network.size, network=self.network
                )
            public = self.network.gradient_of(
                weights, self.anchors[:, taught], partial(self._anchor_loss, taught, 1 - own_share[:, 0])
            )
            weights = weights - settings.learning_rate * (own_share * total / (settings.sample_rate * sizes) + public)
        return weights

    def _anchor_batches(self, epoch: int, step: int) -> tuple[Tensor, Tensor]:
        """B_kd, from one fixed cyclic order, and B_reg, drawn afresh. Both are public, and blind to clients' sizes."""
        count, size = self.anchors.shape[1], min(self.settings.batch_size, self.anchors.shape[1])
        order = self.federation.recipe.streams.public("anchor order").permutation(count)
        fresh = self.federation.round_generator(f"contrasted anchors {epoch} {step}").permutation(count)[:size]
        return torch.from_numpy(order)[(step * size + torch.arange(size)) % count], torch.from_numpy(fresh)

    def _loss(self, y: Tensor, mask: Tensor, rows: Tensor, teacher: Tensor, outputs: Outputs) -> Tensor:
        settings, parts = self.settings, [y.shape[1], len(rows) // 2, len(rows) // 2]
        (features, _, contrasted), (logits, taught, _) = (values.split(parts, 1) for values in outputs)
        taught_labels, contrasted_labels = (rows // settings.ipc).expand(len(y), -1).chunk(2, 1)
        loss = settings.ce_weight * (cross_entropy(logits, y) * mean_factors(mask, logits)).sum(1)
        if settings.kd_weight:
            targets = teacher[:, rows[: parts[1]]]
            loss = loss + settings.kd_weight * losses.distillation_loss(
                taught, taught_labels, targets, settings.temperature
            )
        if settings.reg_weight:
            loss = loss + settings.reg_weight * losses.contrastive_loss(
                features, y, mask, contrasted, contrasted_labels
            )
        return loss

    def _record_gradients(self, weights: Tensor, anchors: Tensor, labels: Tensor, batch: Batch) -> Contributions:
        def loss(outputs: Outputs) -> Tensor:
            contrast = losses.contrast_with_anchors(outputs.features, batch.y, anchors[batch.clients], labels[None])
            return (
                self.settings.ce_weight * cross_entropy(outputs.logits, batch.y) + self.settings.reg_weight * contrast
            )

        return self.network.record_gradients(weights[batch.clients], batch.x, batch.y, loss)

    def _anchor_loss(self, rows: Tensor, share: Tensor, outputs: Outputs) -> Tensor:
        settings, y = self.settings, (rows // self.settings.ipc).expand(len(share), -1)
        taught = losses.distillation_loss(outputs.logits, y, self.teacher[:, rows], settings.temperature)
        return settings.ce_weight * share * cross_entropy(outputs.logits, y).mean(1) + settings.kd_weight * taught
