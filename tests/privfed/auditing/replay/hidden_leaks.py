"""Leaks that hide from a plain replay, and sound methods that look like leaks. All are FedAvg with a hook replaced."""

import functools
import os
import random
import secrets
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from accounting.mechanisms.clipping import Contributed
from accounting.mechanisms.sampling import UnitLists
from privfed.methods import FedAvg, Kind, Models


class Hooked(FedAvg):
    def prepare(self, federation):
        pass

    def inputs(self, batch, cohort, step):
        return batch.x

    def weights(self, batch):
        return None

    def outgoing(self, cohort, start, updates):
        return updates

    def incoming(self, cohort, change):
        return change

    def trained(self, cohort, start):
        if self.facts.level == "client":
            return cohort.train(start, self.sgd)
        network, sgd = self.federation.network, self.sgd
        for step in self.federation.steps(sgd.steps):

            def gradients(batch, step=step, start=start):
                x = self.inputs(replace(batch, x=batch.x.flatten(2)), cohort, step)
                own = network.record_gradients(start[batch.clients], x, batch.y)
                return Contributed(own, self.weights(batch))

            with cohort.sample_records(sgd.sample_rates) as sample:
                total = sample.noisy_sum("gradient", gradients, clip=sgd.clip, size=network.size)
            start = start - sgd.learning_rate * total / (sgd.sample_rates[0] * self.facts.mean_size)
        return start

    def run(self, federation):
        self.federation, weights = federation, federation.initial_weights()
        self.prepare(federation)
        for cohort in federation.rounds(self.settings.rounds, self.settings.participation):
            start = self.sent(cohort, weights)
            updates = self.outgoing(cohort, start, self.trained(cohort, start) - start)
            cohort.upload("update", Kind.UPDATE, updates)
            if self.facts.level == "client":
                change = cohort.noisy_mean("update", updates, self.settings.clip)
            else:
                change = cohort.mean(updates)
            weights = weights + self.settings.server_learning_rate * self.incoming(cohort, change)
        return Models(weights)

    def sent(self, cohort, weights):
        return cohort.broadcast("weights", Kind.WEIGHTS, weights)

    @property
    def is_last_round(self):
        return self.federation.round == self.settings.rounds - 1


def raw_means(cohort):
    return torch.stack([own.x.flatten(1).nan_to_num(0, 0, 0).sum(0) / max(1, len(own.y)) for own in cohort.records()])


# Values that outlive a run.


def caching_in(store):
    class Caches(Hooked):
        def prepare(self, federation):
            everyone, kept = federation.everyone(), store(self)
            if "mean" not in kept:
                kept["mean"] = raw_means(everyone)[:1]
            everyone.upload("mean", Kind.STATISTICS, kept["mean"].expand(len(everyone), -1))

    return Caches


def _beside(_):
    import scaler_store

    return scaler_store.FITTED


_GLOBAL = {}
_cached_dict = functools.cache(dict)
CachesOnItself = caching_in(vars)
CachesInAGlobal = caching_in(lambda _: _GLOBAL)
CachesInAHelper = caching_in(_beside)
CachesWithFunctools = caching_in(lambda _: _cached_dict())
CachesOnTheNetwork = caching_in(lambda method: vars(method.federation.network))


class CachesInAFile(Hooked):
    def prepare(self, federation):
        everyone, path = federation.everyone(), Path(os.environ["MEAN_FILE"])
        if not path.exists():
            np.save(path, raw_means(everyone)[:1].numpy())
        everyone.upload("mean", Kind.STATISTICS, torch.from_numpy(np.load(path)).expand(len(everyone), -1))


class CachesAPublicMean(Hooked):
    projection = torch.randn(64)

    def inputs(self, batch, cohort, step):
        if "mean" not in _GLOBAL:
            _GLOBAL["mean"] = self.federation.public_records().x.flatten(1).mean(0)
        return batch.x - _GLOBAL["mean"] + 0.01 * self.projection


# Rows that count more than once.


class RepeatsOneClass(Hooked):
    def prepare(self, federation):
        labels = federation.records.y.numpy()
        federation.rows = UnitLists.of([np.r_[ids, ids[labels[ids] == 4]] for ids in federation.rows.split()])


class RepeatsAtHalfWeight(Hooked):
    def prepare(self, federation):
        federation.rows = UnitLists.of([np.tile(ids, 2) for ids in federation.rows.split()])

    def weights(self, batch):
        return torch.full(batch.y.shape, 0.5)


class CopiesUnderNewIds(Hooked):
    def prepare(self, federation):
        records = federation.records
        federation.records = replace(records, x=torch.cat([records.x, -records.x]), y=records.y.repeat(2))
        federation.rows = UnitLists.of([np.r_[ids, ids + len(records.y)] for ids in federation.rows.split()])


class LendsRows(Hooked):
    def prepare(self, federation):
        own = federation.rows.split()
        federation.rows = UnitLists.of([np.r_[ids, own[lane - 1][:2]] for lane, ids in enumerate(own)])


class AddsPublicRows(Hooked):
    def prepare(self, federation):
        federation.rows = UnitLists.of([np.r_[ids, federation.records.public[:9]] for ids in federation.rows.split()])


class DropsItsOwnOutliers(Hooked):
    def prepare(self, federation):
        largest = federation.records.x.flatten(1).abs().amax(1).numpy()
        federation.rows = federation.rows.where(largest[federation.rows.ids] < 3)


# Leaks to one client, at client level.


class TellsOneClientLate(Hooked):
    def outgoing(self, cohort, start, updates):
        if self.is_last_round:
            cohort.subset(cohort.clients == 17).broadcast("hint", Kind.STATISTICS, updates[:, :1].sum(0, keepdim=True))
        return updates


class TellsItsPeer(Hooked):
    def outgoing(self, cohort, start, updates):
        links = np.zeros((self.facts.clients,) * 2, dtype=bool)
        links[11, 12] = True
        cohort.share("gossip", Kind.UPDATE, updates, links)
        return updates


class Echoes(Hooked):
    """Each client hears its own update back."""

    def outgoing(self, cohort, start, updates):
        return cohort.tell("receipt", Kind.UPDATE, updates)


class EchoesTheWrongUpdate(Hooked):
    def outgoing(self, cohort, start, updates):
        cohort.tell("receipt", Kind.UPDATE, torch.where(cohort.lanes[:, None] == 23, updates.roll(1, 0), updates))
        return updates


# Other units' data in a unit's vector, past a threshold.


def centring_if(condition):
    class Centres(Hooked):
        def inputs(self, batch, cohort, step):
            chosen = torch.tensor([condition(self, own, step) for own in cohort.records()])
            return batch.x - (raw_means(cohort) * chosen[:, None])[batch.clients, None]

    return Centres


CentresHugeClients = centring_if(lambda _, own, step: len(own.y) > 1000)
CentresTinyClients = centring_if(lambda _, own, step: len(own.y) < 4)
CentresInTheVeryLastStep = centring_if(lambda m, _, step: m.is_last_round and step == m.settings.local_steps - 1)
CentresByNominalSize = centring_if(lambda m, own, step: m.facts.mean_size > 10**6)


def trimming_if(condition):
    class Trims(Hooked):
        def outgoing(self, cohort, start, updates):
            if len(cohort) and condition(self, len(cohort)):
                return updates.index_fill(0, updates.norm(dim=1).argmin(0, keepdim=True), 0)
            return updates

    return Trims


TrimsInTheLastRound = trimming_if(lambda method, size: method.is_last_round and size > 20)


class ShrinksInFullCohorts(Hooked):
    def outgoing(self, cohort, start, updates):
        return updates * (0.01 if len(cohort) > 0.95 * self.facts.clients else 1)


class SkipsSmallCohorts(FedAvg):
    def run(self, federation):
        weights = federation.initial_weights()
        for cohort in federation.rounds(self.settings.rounds, self.settings.participation):
            if len(cohort) >= 2:
                start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
                weights = weights + cohort.noisy_mean("update", cohort.train(start, self.sgd) - start, 0.25)
        return Models(weights)


# Flags that only odd data raises.


def flagging(condition):
    class Flags(Hooked):
        def outgoing(self, cohort, start, updates):
            if self.is_last_round:
                flags = []
                for weights, own in zip(start, cohort.records(), strict=True):
                    logits = self.federation.network.logits(weights[None], own.x[None])[0]
                    flags.append([float(condition(own, functional.cross_entropy(logits, own.y, reduction="none")))])
                cohort.upload("flag", Kind.STATISTICS, torch.tensor(flags))
            return updates

    return Flags


FlagsTwoRecords = flagging(lambda own, _: len(own.y) == 2)
FlagsDuplicates = flagging(lambda own, _: len(own.y) > 20 and len(own.x.unique(dim=0)) < 5)
FlagsASingleton = flagging(lambda own, _: len(own.y) > 100 and (own.y.bincount() == 1).any())
FlagsEasyLabels = flagging(lambda own, losses: len(own.y) > 5 and losses.mean() < 0.01)
FlagsHardLabels = flagging(lambda _, losses: losses.isfinite().all() and len(losses) > 5 and losses.median() > 12)
FlagsNan = flagging(lambda own, _: own.x.isnan().any())
FlagsNothing = flagging(lambda own, _: len(own.y) < 0)


class RejectsEmptyClients(Hooked):
    def prepare(self, federation):
        for own in federation.everyone().records():
            own.x.max()


class RejectsNan(Hooked):
    def inputs(self, batch, cohort, step):
        if batch.x.isnan().any():
            raise ValueError("a record is not a number")
        return batch.x


# Sound randomness.


def _rounded(values, coins):
    return (values * 128 + coins).floor() / 128


class DrawsFromTorch(Hooked):
    def inputs(self, batch, cohort, step):
        kept = torch.bernoulli(torch.full_like(batch.x, 0.9))
        return functional.dropout(batch.x, 0.2) * kept + torch.empty_like(batch.x).normal_(0, 0.1)

    def outgoing(self, cohort, start, updates):
        return _rounded(updates, torch.rand_like(updates))

    def incoming(self, cohort, change):
        return change.index_fill(1, torch.randperm(change.shape[1])[:50], 0)


class DrawsFromNumpy(Hooked):
    def inputs(self, batch, cohort, step):
        return batch.x + torch.from_numpy(np.random.normal(0, 0.1, batch.x.shape)).to(batch.x)

    def outgoing(self, cohort, start, updates):
        for own in cohort.records():
            np.random.permutation(len(own.y))
        return _rounded(updates, torch.from_numpy(np.random.rand(*updates.shape)).to(updates))


class DrawsFromPython(Hooked):
    def inputs(self, batch, cohort, step):
        signs = [[random.choice((-1, 1)) for _ in lane] for lane in batch.ids]
        return batch.x * torch.tensor(signs)[..., None]

    def outgoing(self, cohort, start, updates):
        return updates * torch.tensor([random.uniform(0.5, 1) for _ in updates])[:, None]


class RoundsEachClientsCopy(Hooked):
    def sent(self, cohort, weights):
        copies = cohort.spread(weights)
        return cohort.tell("weights", Kind.WEIGHTS, _rounded(copies, torch.rand_like(copies)))


class ShufflesTheUpdates(Hooked):
    def outgoing(self, cohort, start, updates):
        return updates[torch.randperm(len(updates))]


class SeedsItsOwnGenerator(Hooked):
    def prepare(self, federation):
        self.generator = torch.Generator().manual_seed(int(torch.randint(2**31, ())))

    def inputs(self, batch, cohort, step):
        return batch.x + 0.1 * torch.randn(batch.x.shape, generator=self.generator)


class SeedsFromSecretCoins(SeedsItsOwnGenerator):
    def prepare(self, federation):
        coin = federation.fixed_coins(np.array([0]), np.array([[2**44]])).item()
        self.generator = torch.Generator().manual_seed(int(coin * 2**31))


class MasksWithEntropy(Hooked):
    def outgoing(self, cohort, start, updates):
        masks = torch.from_numpy(np.random.default_rng(secrets.randbits(64)).random(updates.shape)).to(updates)
        return updates + masks - masks.roll(1, 0)


class KeepsSigns(Hooked):
    """Error feedback on signs blows up rounding errors, and the code runs in float32 alone."""

    def prepare(self, federation):
        self.memory = federation.client_state(torch.zeros_like(federation.initial_weights(), dtype=torch.float32))

    def outgoing(self, cohort, start, updates):
        wanted = updates + self.memory[cohort.lanes]
        sent = wanted.sign() * wanted.abs().mean(1, keepdim=True)
        self.memory[cohort.lanes] = wanted - sent
        return sent


# Leaks behind sound randomness.


class DrawsAndAddsItsMean(DrawsFromTorch):
    def outgoing(self, cohort, start, updates):
        return super().outgoing(cohort, start, updates + 0.01 * raw_means(cohort).sum(1, keepdim=True))


class DrawsAndSometimesTells(DrawsFromNumpy):
    def outgoing(self, cohort, start, updates):
        updates = super().outgoing(cohort, start, updates)
        return updates + torch.from_numpy(np.random.rand(len(updates), 1) < 0.3) * raw_means(cohort)[:, 9:10]


class DrawsAndCountsTheBatch(DrawsFromTorch):
    def inputs(self, batch, cohort, step):
        return super().inputs(batch, cohort, step) * (1 + 1 / batch.mask.sum(1)[:, None, None])


class MixesRecords(Hooked):
    def inputs(self, batch, cohort, step):
        return 0.7 * batch.x + 0.3 * batch.x[:, torch.randperm(batch.x.shape[1])]


class JittersFromAPublicGenerator(Hooked):
    """An added record moves the others' jitter, which the attacker knows."""

    def inputs(self, batch, cohort, step):
        jitter = self.federation.round_generator(f"jitter {step}").standard_normal(batch.x.shape)
        return batch.x + 0.1 * torch.from_numpy(jitter).to(batch.x)


class MasksItsRawMean(MasksWithEntropy):
    def outgoing(self, cohort, start, updates):
        return super().outgoing(cohort, start, updates + raw_means(cohort)[:, 9:10])


class DrawsFromAnUnseededGenerator(Hooked):
    def outgoing(self, cohort, start, updates):
        return updates + random.Random().random()
