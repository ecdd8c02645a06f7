"""Every public name of the first release is still there, with its members, and takes the calls that it took."""

import importlib
import inspect
import re
from collections import defaultdict
from inspect import Parameter
from pathlib import Path

import numpy as np
import pytest
import torch

from privfed.methods import FedAvg, Kind, Models
from tests.privfed import federations
from tests.privfed.federations import recipe, run
from tests.released.names import HANDED, members

NAMES = defaultdict(dict)
for line in Path(__file__).with_name("names.txt").read_text(encoding="utf-8").splitlines():
    name, member, listed = re.fullmatch(r"([\w.]+:\w+)\.?(\w*)(\(.*\))?", line).groups()
    NAMES[name][member] = listed


@pytest.fixture(scope="module")
def handed():
    """A federation and a cohort, as a method gets them."""
    found = {}

    class Keeps(FedAvg):
        def run(self, federation):
            found.update(Federation=federation, Cohort=federation.everyone())
            return super().run(federation)

    federations.run(federations.recipe(Keeps))
    return found


# These have two forms, and a signature shows only today's. The next test calls the released one.
OVERLOADED = {("Cohort", member) for member in ("broadcast", "tell", "upload", "share")}


def test_messages_are_still_sent_by_kind_with_positions_or_keywords():
    class Sends(FedAvg):
        def run(self, federation):
            weights, cohort, links = federation.initial_weights(), federation.everyone(), np.eye(3, dtype=bool)[::-1]
            own = cohort.broadcast(name="a", kind=Kind.WEIGHTS, value=weights)
            assert torch.equal(own, cohort.broadcast("b", Kind.WEIGHTS, weights))
            assert cohort.tell(name="c", kind=Kind.UPDATE, values=own, is_keyed=False) is own
            assert cohort.tell("d", Kind.UPDATE, own, False) is own
            assert cohort.upload(name="e", kind=Kind.UPDATE, values=own) is own
            assert cohort.share(name="f", kind=Kind.UPDATE, values=own, links=links) is own
            assert cohort.share("g", Kind.UPDATE, own, links) is own
            return Models(weights)

    _, seen = run(recipe(Sends))
    assert [messages.name for messages in seen] == list("abcdefg")
    assert [messages.audience.sum() for messages in seen[-2:]] == [2, 2]


def takes(function, listed):
    """Whether every call that fitted the `listed` parameters still fits, and gives each value to the same name."""
    now, before = inspect.signature(function), inspect.signature(eval(f"lambda {listed[1:-1]}: None")).parameters
    named = [p for p in before.values() if p.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)]
    ordered = [p.name for p in named if p.kind is Parameter.POSITIONAL_OR_KEYWORD]
    try:
        now.bind_partial(*ordered)
        now.bind(**{p.name: 0 for p in named})
        now.bind(**{p.name: 0 for p in named if p.default is p.empty})
    except TypeError:
        return False
    starred = {p.kind for p in before.values() if p not in named}
    return list(now.parameters)[: len(ordered)] == ordered and starred <= {p.kind for p in now.parameters.values()}


@pytest.mark.parametrize("name", NAMES)
def test_a_name_keeps_its_members_and_parameters(name, handed):
    package, short = name.split(":")
    value = type(handed[short]) if short in HANDED else getattr(importlib.import_module(package), short)
    present = {"", *dir(handed.get(short, value)), *(members(value) if inspect.isclass(value) else ())}
    missing = [member for member in NAMES[name] if member not in present]
    assert missing == []
    calls = {member: listed for member, listed in NAMES[name].items() if listed and (short, member) not in OVERLOADED}
    assert {m: listed for m, listed in calls.items() if not takes(getattr(value, m) if m else value, listed)} == {}


@pytest.mark.parametrize(
    ("function", "fits"),
    [
        (lambda a, b=0, new=0, *, c=0: 0, True),
        (lambda a, b=0, c=0: 0, True),
        (lambda a, new=0, b=0, *, c=0: 0, False),
        (lambda a, *, b=0, c=0: 0, False),
        (lambda a, b, *, c=0: 0, False),
        (lambda a, b=0, *, renamed=0: 0, False),
        (lambda a, b=0, *, c=0, new: 0, False),
    ],
)
def test_only_an_optional_parameter_may_be_added(function, fits):
    assert takes(function, "(a, b=None, *, c=None)") == fits
