from dataclasses import dataclass

import pytest
import torch

from privfed.engine.messages import UnsignedUpdate
from privfed.methods import (
    ByClass,
    ClassCounts,
    FedAvg,
    Gradient,
    Kind,
    Labels,
    Logits,
    Models,
    ModelWeights,
    Opaque,
    Payload,
    SparseUpdate,
    SyntheticSet,
    Update,
)
from tests.privfed.federations import CLASSES, SHAPE, named, recipe, run


def sending(send, level="none", **settings):
    """The outcome and messages of a method whose rounds are `send(cohort, start, sgd)`."""

    class Sender(FedAvg):
        def run(self, federation):
            weights = federation.initial_weights()
            for cohort in federation.rounds():
                weights = weights + 0.01
                send(cohort, cohort.broadcast("weights", ModelWeights(weights)), self.sgd)
            return Models(weights)

    return run(recipe(Sender, level, **settings))


def sparse(delta):
    places = delta.abs().argsort(1)
    return SparseUpdate(delta.gather(1, places), places)


@pytest.mark.parametrize(
    "form",
    [
        lambda start, delta, sgd: Update(delta),
        lambda start, delta, sgd: ModelWeights(start + delta),
        lambda start, delta, sgd: Gradient(-delta / (sgd.learning_rate * sgd.steps)),
        lambda start, delta, sgd: sparse(delta),
    ],
)
def test_every_form_of_an_update_gives_the_same_descent_from_the_same_start(form):
    kept = []

    def send(cohort, start, sgd):
        kept.append((start, cohort.train(start, sgd) - start))
        cohort.upload("any name", form(*kept[-1], sgd))

    _, seen = sending(send)
    for (start, delta), messages in zip(kept, named(seen, "any name"), strict=True):
        assert torch.equal(messages.payload.start(), start)
        assert torch.allclose(messages.payload.descent(), delta, atol=1e-6)
        assert messages.payload.steps == 2
    assert len(kept) == 3


def test_a_new_payload_needs_no_other_file_and_what_is_known_is_no_traffic():
    @dataclass(frozen=True)
    class Losses(Payload):
        known = ("at",)
        means: torch.Tensor
        at: torch.Tensor

    silent, _ = sending(lambda *_: None)
    outcome, seen = sending(lambda cohort, start, _: cohort.upload("losses", Losses(torch.ones(3, 5), start)))
    assert outcome.bytes_sent - silent.bytes_sent == 3 * 3 * 5 * 4
    assert (silent.from_clients, outcome.from_clients) == ((), (("losses", Losses),))
    assert named(seen, "losses")[0].payload.at.shape[0] == 3


@pytest.mark.parametrize(
    ("kind", "shape", "expected"),
    [
        (Kind.WEIGHTS, None, ModelWeights),
        (Kind.UPDATE, None, UnsignedUpdate),
        (Kind.UPDATE, (7,), Opaque),
        (Kind.STATISTICS, (CLASSES,), ClassCounts),
        (Kind.STATISTICS, (), Opaque),
        (Kind.SYNTHETIC_SET, (2, *SHAPE), SyntheticSet),
        (Kind.LOGITS, (2, CLASSES), Logits),
        (Kind.CLASS_VECTORS, (CLASSES, 5), ByClass),
    ],
)
def test_a_kind_and_a_tensor_become_the_payload_that_fits(kind, shape, expected):
    def send(cohort, start, _):
        values = start if shape is None else torch.ones(3, *shape)
        assert cohort.upload("any name", kind, values) is values

    assert sending(send)[0].from_clients == (("any name", expected),)


def test_whole_numbers_below_the_number_of_classes_are_labels():
    outcome, _ = sending(lambda cohort, *_: cohort.upload("y", kind=Kind.RECORDS, values=torch.ones(3, 9).long()))
    assert outcome.from_clients == (("y", Labels),)


@pytest.mark.parametrize(
    ("payload", "message"),
    [
        (torch.ones(3), "Wrap it in the payload"),
        (Opaque([1, 2, 3]), "Make it a tensor"),
        (Opaque(torch.ones(2)), "one row for each of the 3 clients"),
    ],
)
def test_what_could_not_be_counted_or_audited_is_refused(payload, message):
    with pytest.raises((TypeError, ValueError), match=message):
        sending(lambda cohort, *_: cohort.upload("extra", payload))
