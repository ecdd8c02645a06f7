"""One round of local training, for clients of one architecture."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.methods.desa import losses
from privfed.methods.desa.presets import DesaSettings
from privfed.methods.parts.synthesis.sets import mean_factors
from privfed.models.networks.network import Network, Outputs


@dataclass(frozen=True)
class Lesson:
    """A round's training, from `anchors` [clients, anchors, …] in class order and the `teacher`'s logits on them."""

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
                is_anchor, rows = numbers >= 0, torch.cat(self._anchor_batches(epoch, step))
                y = torch.where(is_anchor, numbers // settings.ipc, batch.y)
                places = torch.cat([numbers.clamp(min=0), rows.expand(len(y), -1)], 1)
                places += batch.clients[:, None] * self.anchors.shape[1]
                x = self.anchors.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)
                mixed = x[:, : y.shape[1]]
                torch.where(is_anchor.view(*y.shape, *[1] * (x.dim() - 2)), mixed, batch.x, out=mixed)
                loss = partial(self._loss, y, batch.mask, rows, self.teacher.index_select(0, batch.clients))
                gradient = self.network.gradient_of(weights.index_select(0, batch.clients), x, loss)
                weights.index_add_(0, batch.clients, gradient, alpha=-settings.learning_rate)
        return weights

    def _anchor_batches(self, epoch: int, step: int) -> tuple[Tensor, Tensor]:
        """B_kd, from one fixed cyclic order, and B_reg, drawn afresh. Both are public, and blind to clients' sizes."""
        count, size = self.anchors.shape[1], min(self.settings.batch_size, self.anchors.shape[1])
        order = self.federation.recipe.streams.public("anchor order").permutation(count)
        fresh = self.federation.round_generator(f"contrasted anchors {epoch} {step}").permutation(count)[:size]
        return self.federation.tensor(order)[(step * size + torch.arange(size)) % count], self.federation.tensor(fresh)

    def _loss(self, y: Tensor, mask: Tensor, rows: Tensor, teacher: Tensor, outputs: Outputs) -> Tensor:
        settings, parts = self.settings, [y.shape[1], len(rows) // 2, len(rows) // 2]
        (features, _, contrasted), (logits, taught, _) = (values.split(parts, 1) for values in outputs)
        taught_labels, contrasted_labels = (rows // settings.ipc).expand(len(y), -1).chunk(2, 1)
        loss = settings.ce_weight * (self.network.task.losses(logits, y) * mean_factors(mask, logits)).sum(1)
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
