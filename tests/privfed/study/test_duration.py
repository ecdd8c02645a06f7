"""The estimate of a study's time, on a clock that only rounds of training move."""

import logging
from types import SimpleNamespace

import pytest
import torch

import privfed
from privfed.study import cells, duration, tuning

USUAL = {"methods": "fedavg", "privacy": "none", "attacks": "none", "references": False, "repeats": 2}


class StartedError(Exception):
    pass


@pytest.fixture
def said(monkeypatch, caplog):
    """What a study logs before it trains, where setting up and each round take 20 s."""
    clock = [0.0]

    def run_stack(*_, intervention):
        clock[0] += 20 + 20 * intervention.rounds
        return [SimpleNamespace(weights=torch.zeros(1))]

    def start(*_):
        raise StartedError

    def messages(workers=1, **fields):
        caplog.clear()
        with caplog.at_level(logging.INFO, "privfed"), pytest.raises(StartedError):
            privfed.run(privfed.Study(**{**USUAL, **fields}), workers=workers)
        return " ".join(caplog.messages)

    monkeypatch.setattr(duration, "run_stack", run_stack)
    monkeypatch.setattr(duration, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(duration, "_LEAST_WEIGHT", 4)
    for module in (cells, tuning):
        monkeypatch.setattr(module, "complete", start)
    return messages


def test_the_estimate_follows_the_rounds_and_the_workers(said):
    assert "roughly 20 minutes with 1 worker" in said(settings={"rounds": 29})
    assert "roughly 10 minutes with 2 worker" in said(workers=2, settings={"rounds": 29})
    assert "roughly 4 hours" in said(settings={"rounds": 359})


def test_tuning_is_estimated_too(said):
    grid = {"learning_rate": [step / 100 for step in range(1, 3)]}
    assert "Tuning will take roughly 20 minutes" in said(repeats=1, grid=grid, settings={"rounds": 29})


def test_a_short_study_or_a_failed_trial_says_nothing(said, monkeypatch):
    assert "roughly" not in said(repeats=1)
    monkeypatch.setattr(duration, "run_stack", None)
    assert "roughly" not in said()
