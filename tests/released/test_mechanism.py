"""format-1/mechanism.json was written by version 0.1.0: its state after one `run`, and what a second one returned."""

import json
from pathlib import Path

import pytest
import torch

from accounting import Mechanism, Plan, Release, Stage

SAVED = Path(__file__).with_name("format-1") / "mechanism.json"
PLAN = Plan(
    (
        Stage((Release("sum", 1.5), Release("count", 4.0, 2)), 0.5, 4),
        Stage((Release("histogram", 2.0, 1, "laplace"),), 0.25, 2),
        Stage((Release("answer", 3.0, noise="randomised-response"),), 1, 16),
        Stage((Release("recipe"),), 1, 2, True),
    )
)


def run(mechanism):
    rows, found = torch.arange(36.0).reshape(12, 3), {}
    for rate, names in ((0.5, ("sum", "count")), (0.25, ("histogram",))):
        with mechanism.sample(rate) as sample:
            found[f"units at {rate}"] = sample.units.tolist()
            found |= {name: sample.release(name, rows[sample.units], clip=2).tolist() for name in names}
    found["answers"] = [mechanism.randomised_response("answer", 1, categories=5) for _ in range(8)]
    found["recipe"] = mechanism.add_claimed_noise("recipe", rows[0], sensitivity=1).tolist()
    return found


def test_a_saved_mechanism_goes_on_with_the_same_samples_and_noise():
    saved, mechanism = json.loads(SAVED.read_text()), Mechanism(PLAN, 12, seed=7)
    mechanism.load_state_dict(saved["state"])
    # The last bit of a float32 sine or logarithm depends on the processor.
    assert run(mechanism) == {name: pytest.approx(values, abs=1e-5) for name, values in saved["next"].items()}
    assert mechanism.ledger.samples_used == [2, 2, 16, 2]


def test_a_plan_keeps_its_saved_state_and_its_repr():
    saved, mechanism = json.loads(SAVED.read_text()), Mechanism(PLAN, 12, seed=7)
    run(mechanism)
    assert json.dumps(mechanism.state_dict()) == json.dumps(saved["state"])
    assert repr(PLAN) == saved["repr"]
