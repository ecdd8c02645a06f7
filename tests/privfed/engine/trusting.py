"""Methods that lose clients, and ones that misuse pooled or correlated noise."""

import numpy as np

from accounting.correlated import Blt
from accounting.mechanisms.stack import MechanismStack
from privfed.engine.messages import ModelWeights, Update
from privfed.methods import FedAvg, Models


class Rounds(FedAvg):
    """FedAvg, in steps that a subclass can change."""

    lost = 0

    def start_from(self, received, last):
        return received

    def sent(self, cohort, update):
        return update

    def run(self, federation):
        weights, last = federation.initial_weights(), None
        for cohort in federation.rounds():
            if self.lost:
                cohort = cohort.subset(cohort.clients >= cohort.clients[self.lost])
            start = self.start_from(cohort.broadcast("weights", ModelWeights(weights)), last)
            last = cohort.update(start, self.sgd)
            weights = weights + cohort.aggregate("update", self.sent(cohort, last), self.settings.clip)
        return Models(weights)


class LosesTwo(Rounds):
    lost = 2


class StepsFromItsOwnWeights(Rounds):
    """Two local steps, although each is summed: the second starts where only the client's own share protects it."""

    def start_from(self, received, last):
        return received if last is None else last.base + last.delta


class StepsTwice(Rounds):
    def sent(self, cohort, update):
        return cohort.update(update.base + update.delta, self.sgd)


class SendsSigns(Rounds):
    def sent(self, cohort, update):
        return Update(update.delta.sign())


class ChangesItsStepInPlace(Rounds):
    def sent(self, cohort, update):
        update.delta.sign_()
        return update


class AlsoUploads(Rounds):
    def sent(self, cohort, update):
        cohort.upload("copy", update)
        return update


def with_noise(fill):
    class Faulty(FedAvg):
        def run(self, federation):
            federation.mechanism_type = type("Faulty", (MechanismStack,), {"fill_with_noise": fill})
            return super().run(federation)

    return Faulty


def _equal_shares(stack, name, out, scales, noise):
    MechanismStack.fill_with_noise(stack, name, out, scales, noise)
    rows = out if len(out) > 1 else out.view(noise.clients, -1)
    rows.copy_(rows[0].clone())


def _no_colluder(stack, name, out, scales, noise):
    MechanismStack.fill_with_noise(stack, name, out, scales * np.sqrt(noise.honest / noise.clients), noise)


def _independent(stack, name, out, scales, noise):
    stack.draw_noise(out.numpy(), scales, noise)


def _other_filter(stack, name, out, scales, noise):
    for party in stack.parties:
        if party.draws == 1:
            party.noise_states[name] = Blt((0.5, 0.1), (0.1, 0.1)).start()
    MechanismStack.fill_with_noise(stack, name, out, scales, noise)


def _reset(stack, name, out, scales, noise):
    for party in stack.parties:
        if party.draws == 7:
            party.noise_states[name] = noise.start()
    MechanismStack.fill_with_noise(stack, name, out, scales, noise)


EqualShares, IgnoresColluders = with_noise(_equal_shares), with_noise(_no_colluder)
Independent, OtherFilter, Resets = with_noise(_independent), with_noise(_other_filter), with_noise(_reset)
