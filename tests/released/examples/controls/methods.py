"""Record-level methods with one fault each, and their correct twins, for `privfed audit --method`."""

from dataclasses import replace

import numpy as np
import torch

from accounting import Plan, Release, Stage
from accounting.ledger import Ledger
from accounting.sampling import UnitLists
from accounting.stack import MechanismStack
from privfed.methods import FedAvg, Kind, Models


class WithStatistics(FedAvg):
    """Clients also send the running mean that a BatchNorm layer on the input would keep."""

    def statistics(self, cohort, size):
        return torch.stack([own.x.flatten(1).sum(0) / max(1, len(own.x)) for own in cohort.records()])

    def run(self, federation):
        everyone = federation.everyone()
        everyone.upload("running mean", Kind.STATISTICS, self.statistics(everyone, np.prod(self.facts.input_shape)))
        return super().run(federation)


class WithNoisyStatistics(WithStatistics):
    def plans(self):
        return [Plan((Stage((Release("running mean", 3),), 1, 1), *plan.stages)) for plan in super().plans()]

    def statistics(self, cohort, size):
        with cohort.sample_records(1) as sample:
            total = sample.noisy_sum("running mean", lambda batch: batch.x, clip=8, size=size)
        return total / torch.tensor(self.facts.sizes).repeat(len(total) // self.facts.clients)[:, None]


class UnguardedRows:
    """A weight of zero does not remove a NaN."""

    def __init__(self, rows):
        self.rows = rows

    def norms(self):
        return self.rows.norm(dim=2)

    def weighted_sum(self, weights):
        return (weights[:, :, None] * self.rows).sum(1)


class NanPoisons(WithNoisyStatistics):
    def statistics(self, cohort, size):
        with cohort.sample_records(1) as sample:
            return sample.noisy_sum("running mean", lambda batch: self.rows(batch.x.flatten(2)), clip=8, size=size)

    def rows(self, x):
        return UnguardedRows(x)


class NanCountsAsZero(NanPoisons):
    def rows(self, x):
        return UnguardedRows(torch.where(x.norm(dim=2, keepdim=True).isfinite(), x, 0))


class ShuffledBatches(MechanismStack):
    """Each epoch deals every unit into one batch."""

    def draw_units(self, units, rates, keys, draws):
        batches = []
        for ids, rate, key, draw in zip(units.split(), rates, keys, draws, strict=True):
            epoch, turn = divmod(int(draw), round(1 / rate))
            batches.append(np.sort(np.random.default_rng([key, epoch]).permutation(ids)[turn :: round(1 / rate)]))
        return UnitLists.of(batches)


class Shuffles(FedAvg):
    def run(self, federation):
        federation.mechanism_type = ShuffledBatches
        return super().run(federation)


class Resumes(FedAvg):
    """Training stops halfway and is resumed, with its ledgers."""

    def reopened(self, ledger):
        resumed = Ledger(ledger.plan)
        resumed.restore(ledger.samples_used, ledger.releases)
        return resumed

    def run(self, federation):
        weights = federation.initial_weights()
        for cohort in federation.rounds(self.settings.rounds):
            if federation.round == self.settings.rounds // 2:
                for party in federation.mechanisms(cohort.lanes.numpy()).parties:
                    party.ledger = self.reopened(party.ledger)
            trained = cohort.train(cohort.broadcast("weights", Kind.WEIGHTS, weights), self.sgd)
            weights = cohort.mean(cohort.upload("trained", Kind.WEIGHTS, trained))
        return Models(weights)


class ForgetsOnResume(Resumes):
    def plans(self):
        return [Plan(tuple(replace(s, samples=s.samples // 2) for s in plan.stages)) for plan in super().plans()]

    def reopened(self, ledger):
        return Ledger(ledger.plan)
