"""A method that makes every call in the first release's table for method writers, as that release spelt it."""

import pytest
import torch

import privfed
from accounting import Plan, Release, Stage
from privfed.methods import FedAvg, Kind, Models

ROUNDS, STEPS, CLIENTS, RATE = 2, 2, 3, 0.5


class EveryCall(FedAvg):
    learns_from_public_data = True

    def plans(self):
        if self.facts.level == "client":
            return [Plan.repeated("updates", sample_rate=1, steps=ROUNDS)]
        gradients = Stage((Release("gradient"),), RATE, ROUNDS * (1 + STEPS))
        return [Plan((gradients, Stage((Release("sum"), Release("by class")), 1, ROUNDS)))] * CLIENTS

    def run(self, federation):
        weights, level = federation.initial_weights(), self.facts.level
        public = federation.public_records()
        outputs = federation.network.forward(weights.clone().requires_grad_(), public.x[None, :5])
        assert outputs.logits.shape == (1, 5, self.facts.classes)
        assert outputs.logits.requires_grad
        assert outputs.features.shape[:2] == (1, 5)
        assert list(federation.steps(3)) == [0, 1, 2]
        turns = federation.client_state(torch.zeros(1, 1))
        for cohort in federation.rounds(ROUNDS, 1.0):
            turns[cohort.lanes] += 1
            assert federation.round_generator("a").random() == federation.round_generator("a").random()
            assert [len(own.y) for own in cohort.records()] == cohort.data.counts.tolist() == list(self.facts.sizes)
            start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
            assert cohort.tell("turns", Kind.STATISTICS, turns[cohort.lanes]).shape == (CLIENTS, 1)
            gradients = cohort.mean_gradient(start, [RATE] * CLIENTS, 1.0)
            assert cohort.share("gradients", Kind.UPDATE, -gradients).shape == start.shape
            if level == "record":
                self.release_sums(cohort)
            trained = cohort.train(start, self.sgd, lambda own: 0.1 * own)
            updates = cohort.upload("updates", Kind.UPDATE, trained - start)
            if level == "client":
                with pytest.raises(RuntimeError):
                    cohort.mean(updates)
                weights = weights + cohort.noisy_mean("updates", updates, 1.0)
            else:
                torch.testing.assert_close(cohort.mean(updates), updates.mean(0, keepdim=True))
                weights = weights + cohort.mean(updates)
        assert turns.tolist() == [[ROUNDS]] * CLIENTS
        return Models(weights)

    def release_sums(self, cohort):
        def pixels(batch):
            return batch.x.flatten(2)

        with cohort.sample_records(1) as sample:
            assert sample.noisy_sum("sum", pixels, clip=1, size=64).shape == (CLIENTS, 64)
            assert sample.noisy_sum("by class", pixels, clip=1, size=64, by_class=True).shape == (CLIENTS, 10, 64)


class Published(FedAvg):
    variants = ("sound", "published")

    def plans(self):
        return [Plan((Stage((Release("weights"),), 1, 1, True),))] * CLIENTS

    def run(self, federation):
        for cohort in federation.rounds(1):
            start = cohort.broadcast("weights", Kind.WEIGHTS, federation.initial_weights())
            noisy = cohort.add_claimed_noise("weights", start, 1.0)
            assert (noisy != start).all()
        return Models(cohort.mean(cohort.upload("weights", Kind.WEIGHTS, noisy)))


def cells(method, **fields):
    settings = {"rounds": ROUNDS, "local_steps": STEPS, "sample_rate": RATE}
    small = {"private_rows": 90, "clients": CLIENTS, "epsilons": 8, "repeats": 1, "attacks": "none", "audit": False}
    study = privfed.Study(methods=f"{__file__}:{method}", settings=settings, **small, **fields)
    return privfed.run(study, workers=1, device="cpu").cells


def test_every_call_works_at_every_level():
    found = cells("EveryCall", privacy=["none", "record", "client"])
    assert [(cell.status, cell.reason) for cell in found] == [("ok", None)] * 3


def test_a_published_variant_adds_its_claimed_noise():
    (cell,) = cells("Published", privacy="record", variants="published")
    assert (cell.status, cell.reason) == ("ok", None)
    assert cell.guarantee.basis == "claimed"
