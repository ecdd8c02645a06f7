"""Methods that send the same information in different forms, and attacks of a user's own."""

from dataclasses import dataclass

import torch

from privfed.methods import (
    Descent,
    FedAvg,
    Gradient,
    Kind,
    Models,
    ModelWeights,
    Payload,
    SparseUpdate,
    Update,
)
from privfed.threats import Attack, Eavesdropping, GuessedClasses, GuessedLabels, Membership, VictimsBatch


class Plain(FedAvg):
    """FedAvg that also says what `send` makes of each round."""

    def send(self, cohort, before, change):
        cohort.upload("change", Kind.UPDATE, change)

    def run(self, federation):
        weights = federation.initial_weights()
        for cohort in federation.rounds():
            before = cohort.broadcast("model", Kind.WEIGHTS, weights)
            change = cohort.train(before, self.sgd) - before
            self.send(cohort, before, change)
            weights = weights + cohort.mean(change)
        return Models(weights)


def sending(send):
    return type("Sending", (Plain,), {"send": lambda self, cohort, before, change: send(cohort, before, change)})


def largest(change, count):
    places = change.abs().topk(count, 1).indices
    return change.gather(1, places), places


def in_two_parts(cohort, before, change):
    entries, places = largest(change, 50)
    cohort.upload("entries", Kind.UPDATE, entries)
    cohort.upload("places", Kind.STATISTICS, places)


def after_a_decoy(name):
    def send(cohort, before, change):
        cohort.upload(name, Update(change.roll(1001, 1)))
        cohort.upload("change", Update(change))

    return send


@dataclass(frozen=True)
class Tally(Payload):
    counts: torch.Tensor


Negated = sending(lambda cohort, before, change: cohort.upload("slope", Kind.UPDATE, -change))
Trained = sending(lambda cohort, before, change: cohort.upload("mine", Kind.WEIGHTS, before + change))
TypedWeights = sending(lambda cohort, before, change: cohort.upload("mine", ModelWeights(before + change)))
TypedGradient = sending(lambda cohort, before, change: cohort.upload("slope", Gradient(-change, step_size=1, steps=1)))
Sparse = sending(lambda cohort, before, change: cohort.upload("top", SparseUpdate(*largest(change, change.shape[1]))))
Split = sending(in_two_parts)
LastLayer = sending(lambda cohort, before, change: cohort.upload("head", Update(change[:, -20:])))
Decoy, SameName = sending(after_a_decoy("decoy")), sending(after_a_decoy("change"))
Counts = sending(lambda cohort, *_: cohort.upload("class counts", Kind.STATISTICS, cohort.data.class_counts.float()))
Renamed = sending(
    lambda cohort, *_: cohort.upload("label histogram", Kind.STATISTICS, cohort.data.class_counts.float())
)
Tallies = sending(lambda cohort, *_: cohort.upload("tally", Tally(cohort.data.class_counts)))


class ReadsTallies(Attack):
    game, reads = Eavesdropping(), (Tally,)

    def observe(self, heard):
        self.last = heard

    def finish(self):
        return GuessedClasses(self.last.payload.counts, self.last.senders)


class Vandal(Attack):
    game, reads = VictimsBatch(), (Descent,)

    def observe(self, heard):
        heard.payload.mapped(torch.Tensor.zero_)

    def finish(self):
        return GuessedLabels(torch.zeros(self.view.federations, 1))


class Raises(Attack):
    game, reads = Membership(), (Descent,)

    def finish(self):
        return 1 / 0


class Misshapen(Raises):
    def finish(self):
        return torch.zeros(3)


class Silent(Raises):
    def finish(self):
        pass


class WrongGuess(Misshapen):
    game = VictimsBatch()


class Gameless(Raises):
    game = None


class Deaf(Raises):
    reads = ()


class Misread(Raises):
    reads = Descent


class Misplaced(Raises):
    game, observers = Eavesdropping(), ("participant",)


class Impostor(Raises):
    name = "lira"
