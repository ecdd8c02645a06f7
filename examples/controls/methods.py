"""Record-level methods with one fault each, and their correct twins, for `privfed audit --method`."""

from dataclasses import replace

import numpy as np
import torch
from accounting.sampling import UnitLists
from accounting.stack import MechanismStack

from accounting import Plan, Release, Stage
from accounting.ledger import Ledger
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


class FitsOnce(WithStatistics):
    """The mean is fitted on first use and kept, so a replay with the same object would never see it change."""

    fitted = None

    def fit(self, federation):
        return federation.everyone().records()[0].x

    def run(self, federation):
        if FitsOnce.fitted is None:
            FitsOnce.fitted = self.fit(federation).flatten(1).sum(0) / self.facts.sizes[0]
        return super().run(federation)

    def statistics(self, cohort, size):
        return self.fitted.expand(len(cohort), -1)


class FitsOnceOnPublicRows(FitsOnce):
    def fit(self, federation):
        return federation.public_records().x


class TellsTheLastClient(FedAvg):
    """For client level. One client checks each round, and is sent the mean update for that."""

    def to_check(self, updates, noisy_mean):
        return updates.sum(0).expand_as(noisy_mean) / self.facts.clients

    def run(self, federation):
        weights, everyone = federation.initial_weights(), federation.everyone()
        checker = everyone.subset(everyone.clients == self.facts.clients - 1)
        for cohort in federation.rounds(self.settings.rounds, self.settings.participation):
            start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
            updates = cohort.upload("update", Kind.UPDATE, cohort.train(start, self.sgd) - start)
            change = cohort.noisy_mean("update", updates, self.settings.clip)
            checker.broadcast("to check", Kind.UPDATE, self.to_check(updates, change))
            weights = weights + change
        return Models(weights)


class TellsItTheNoisyMean(TellsTheLastClient):
    def to_check(self, updates, noisy_mean):
        return noisy_mean


class Jitters(WithNoisyStatistics):
    """Each record gets jitter from torch's global generator, which is sound."""

    def scale(self, cohort):
        return torch.ones(len(cohort))

    def statistics(self, cohort, size):
        scales = self.scale(cohort)[:, None, None]

        def jittered(batch):
            return (batch.x + 0.1 * torch.randn_like(batch.x)).flatten(2) / scales[batch.clients]

        with cohort.sample_records(1) as sample:
            return sample.noisy_sum("running mean", jittered, clip=8, size=size)


class LargeClientsRescale(Jitters):
    """A client of 500 records or more divides them by its own largest value."""

    def scale(self, cohort):
        return torch.stack([own.x.max() if len(own.y) >= 500 else torch.ones(()) for own in cohort.records()])
