"""Methods with planted leaks, and some that are odd but sound."""

import secrets

import numpy as np
import torch
from torch import nn

from accounting import Plan, Release, Stage
from accounting.mechanisms.clipping import Vectors
from accounting.mechanisms.stack import MechanismStack
from privfed.methods import FedAvg, Kind, Models


class Sends(FedAvg):
    """FedAvg in which the server also hears `extra` of each client in round 3, and tells every client."""

    def extra(self, own, size):
        return torch.zeros(1)

    def change(self, cohort, updates):
        if self.facts.level == "client":
            return cohort.noisy_mean("update", updates, self.settings.clip)
        return cohort.mean(updates)

    def run(self, federation):
        weights = federation.initial_weights()
        for cohort in federation.rounds(self.settings.rounds, self.settings.participation):
            start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
            updates = cohort.upload("update", Kind.UPDATE, cohort.train(start, self.sgd) - start)
            if federation.round == 2 and len(cohort.lanes):
                extras = torch.stack([self.extra(own, self.facts.sizes[0]) for own in cohort.records()])
                heard = cohort.upload("extra", Kind.STATISTICS, extras).sum(0, keepdim=True)
                cohort.broadcast("news", Kind.STATISTICS, heard.expand(federation.count, -1))
            weights = weights + self.change(cohort, updates)
        return Models(weights)


class SendsItsSize(Sends):
    def extra(self, own, size):
        return torch.tensor([float(len(own.y))])


class SendsWhetherItHasSeveralClasses(Sends):
    def extra(self, own, size):
        return torch.tensor([float(len(own.y.unique()) > 1)])


class SendsOneLowBit(Sends):
    def extra(self, own, size):
        return torch.tensor([1 + 2.0**-23 * float(own.x.sum() > 0)])


class SendsWhetherItIsEmpty(Sends):
    def extra(self, own, size):
        return torch.tensor([float(len(own.y) == 0)])


class SendsItsOwnRandomness(Sends):
    def extra(self, own, size):
        return torch.tensor([float(secrets.randbits(20))])


class SendsPublicRandomness(Sends):
    def extra(self, own, size):
        return torch.randn(1) + np.random.rand()


class SendsItsRecords(FedAvg):
    def run(self, federation):
        everyone = federation.everyone()
        for lane, own in enumerate(everyone.records()):
            everyone.subset(np.array([lane])).upload("sample", Kind.SYNTHETIC_SET, own.x[None])
        return super().run(federation)


class ShapeReveals(FedAvg):
    def run(self, federation):
        everyone = federation.everyone()
        most = max(len(own.y) for own in everyone.records())
        everyone.upload("padding", Kind.STATISTICS, torch.zeros(len(everyone.lanes), most))
        return super().run(federation)


class StepsFollowTheData(FedAvg):
    def run(self, federation):
        fewest = min(len(own.y) for own in federation.everyone().records())
        self.settings = self.settings.model_copy(update={"rounds": 4 if fewest >= min(self.facts.sizes) else 3})
        return super().run(federation)


class FinetunesOnRawData(FedAvg):
    def run(self, federation):
        shift = federation.everyone().records()[0].x.sum().nan_to_num(0)
        return Models(super().run(federation).weights + 1e-6 * shift)


class DividesByTheRealisedCohort(Sends):
    def change(self, cohort, updates):
        return super().change(cohort, updates) * 10 / max(1, len(updates))


class CentresTheCohort(Sends):
    def change(self, cohort, updates):
        return super().change(cohort, updates - 0.01 * updates.nan_to_num(0).mean(0))


class Releases(FedAvg):
    """FedAvg after one more release, of `vectors`."""

    def vectors(self, batch, cohort):
        return batch.x

    def plans(self):
        return [Plan((Stage((Release("moments"),), 0.5, 1), *plan.stages)) for plan in super().plans()]

    def run(self, federation):
        everyone = federation.everyone()
        with everyone.sample_records(0.5) as sample:
            total = sample.noisy_sum(
                "moments", lambda batch: self.vectors(batch, everyone), clip=self.settings.clip, size=64, by_class=True
            )
        everyone.upload("moments", Kind.CLASS_VECTORS, total)
        return super().run(federation)


class CentresOnPrivateData(Releases):
    def vectors(self, batch, cohort):
        return batch.x - torch.stack([own.x.sum(0) / 1e3 for own in cohort.records()])[batch.clients, None]


class Understated(Vectors):
    def norms(self):
        return super().norms() / 1.01


class UnderstatesNorms(Releases):
    def vectors(self, batch, cohort):
        return Understated(batch.x.flatten(2))


class ClipsToOne(Releases):
    """Right at the default clip norm only."""

    def vectors(self, batch, cohort):
        rows = Vectors(batch.x.flatten(2))
        norms = rows.norms() * self.settings.clip
        rows.norms = lambda: norms
        return rows


class AugmentsFromTheGlobalGenerator(Releases):
    def vectors(self, batch, cohort):
        draws = [torch.randn(1 + len(own.y), 64) for own in cohort.records()]
        return batch.x.flatten(2) + torch.stack([own[0] for own in draws])[batch.clients, None]


class PublishesClaimedNoise(FedAvg):
    variants = ("sound", "published")

    def plans(self):
        return [Plan((Stage((Release("sum"),), 1, 1, claimed=True), *plan.stages)) for plan in super().plans()]

    def run(self, federation):
        everyone = federation.everyone()
        sums = torch.stack([own.x.flatten(1).sum(0) for own in everyone.records()])
        everyone.upload("sum", Kind.STATISTICS, everyone.add_claimed_noise("sum", sums, 1.0))
        return super().run(federation)


def with_mechanism(**overrides):
    class Faulty(FedAvg):
        def run(self, federation):
            federation.mechanism_type = type("Faulty", (MechanismStack,), overrides)
            return super().run(federation)

    return Faulty


def noise_times(factor):
    return with_mechanism(
        draw_noise=lambda s, out, scales, kind: MechanismStack.draw_noise(s, out, factor * scales, kind)
    )


def edited_noise(edit):
    def draw_noise(self, out, scales, kind):
        MechanismStack.draw_noise(self, out, scales, kind)
        edit(self, out)

    return with_mechanism(draw_noise=draw_noise)


ShortNoise, AmpleNoise = noise_times(0.8), noise_times(2)
ClientsShareNoise = edited_noise(lambda _, out: np.copyto(out, out[0].copy()))
TensorsShareNoise = edited_noise(lambda _, out: np.copyto(out[:, -300:], out[:, :300]))
SkipsNoiseOnce = edited_noise(lambda stack, out: out[2].fill(0) if stack.parties[0].draws == 5 else None)
Oversamples = with_mechanism(
    draw_units=lambda s, units, rates, keys, draws: MechanismStack.draw_units(s, units, 1.3 * rates, keys, draws)
)


class IgnoresItsRecords(Releases):
    def vectors(self, batch, cohort):
        return torch.zeros_like(batch.x)

    def run(self, federation):
        self.settings = self.settings.model_copy(update={"rounds": 0})
        return super().run(federation)


class Raises(FedAvg):
    def run(self, federation):
        raise KeyError("no such layer")


def with_dropout():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 12), nn.Dropout(0.3), nn.ReLU(), nn.Linear(12, 10))
