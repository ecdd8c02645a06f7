"""FedHe and FedIR, each with one fault in one of its releases."""

import torch

from privfed.methods import ClassCounts, Importance, PerClient
from privfed.methods.baselines.fedhe import ClientFedHe, RecordFedHe
from privfed.methods.baselines.fedir import FedIr, RecordFedIr, importance_ratios


class FedHeSendsExactCounts(RecordFedHe):
    def local_round(self, federation, group, losses):
        weights, rows = super().local_round(federation, group, losses)
        rows[..., -1] = group.cohort.data.class_counts
        return weights, rows


class FedHeCountsUploads(ClientFedHe):
    """The running mean takes in how many clients sent each class, as it does without DP."""

    def aggregate(self, federation, cohort, rows, table):
        means = super().aggregate(federation, cohort, rows, table)
        means[..., -1] += rows[..., -1].sum(0) / 100
        return means


class FedIrUsesExactShares(RecordFedIr):
    def class_weights(self, everyone, targets):
        super().class_weights(everyone, targets)
        return importance_ratios(targets, everyone.data.class_counts.to(targets.dtype), self.settings.weight_cap)


class FedIrNormalisesItsBatch(RecordFedIr):
    """The weights are divided by the batch's mean weight, as they are without DP."""

    def importance(self, federation):
        sound = super().importance(federation)

        def normalised(cohort):
            def of(batch):
                weights = sound(cohort).of(batch) * batch.mask
                return weights * batch.mask.sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1e-9)

            return Importance(of, self.settings.weight_cap)

        return normalised


class FedIrTargetsTheClientsMix(FedIr):
    """The target is the mix of all private records, as in code that has no DP."""

    def importance(self, federation):
        everyone = federation.everyone()
        counts = everyone.data.class_counts.to(torch.get_default_dtype())
        pooled = counts.view(federation.count, -1, counts.shape[1]).sum(1) + 1
        weights = PerClient(importance_ratios(everyone.broadcast("target mix", ClassCounts(pooled)), counts))
        return lambda cohort: Importance.by_class(weights[cohort])
