"""The estimate of a study's time, on a clock that only rounds of training move."""

import logging
from types import SimpleNamespace

import pytest
import torch

import privfed
from accounting.mechanisms.sampling import BlockLimits
from privfed.models.networks.dense import DenseNetwork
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


def test_each_method_is_estimated_with_its_own_rounds(said):
    tables = {"rounds": 29, "fedavg": {"rounds": 2}}
    assert "roughly 20 minutes" in said(methods="fedprox", settings=tables)
    assert "roughly 4 hours" in said(methods="fedprox", settings=tables | {"fedprox": {"rounds": 359}})
    assert "roughly 22 minutes" in said(methods=["fedavg", "fedprox"], settings=tables)


def test_tuning_is_estimated_too(said):
    grid = {"learning_rate": [step / 100 for step in range(1, 3)]}
    assert "Tuning will take roughly 20 minutes" in said(repeats=1, grid=grid, settings={"rounds": 29})


def test_a_short_study_or_a_failed_trial_says_nothing(said, monkeypatch):
    assert "roughly" not in said(repeats=1)
    monkeypatch.setattr(duration, "run_stack", None)
    assert "roughly" not in said()


@pytest.mark.parametrize(("privacy", "timed"), [("none", "gradient_sum"), ("record", "record_gradients")])
def test_a_heavy_model_is_timed_on_a_block_of_records_and_never_a_whole_round(said, monkeypatch, privacy, timed):
    seen, real = [], getattr(DenseNetwork, timed)

    def a_second_a_record(network, weights, x, *rest):
        seen.append(x.shape[1])
        return real(network, weights, x, *rest)

    monkeypatch.setattr(DenseNetwork, timed, a_second_a_record)
    monkeypatch.setattr(DenseNetwork, "limits", property(lambda _: BlockLimits(5, lanes=1), lambda *_: None))
    monkeypatch.setattr(duration, "perf_counter", lambda: sum(seen))
    monkeypatch.setattr(duration, "run_stack", None)
    settings = {"rounds": 4, "local_steps": 3, "batch_size": 20}
    # 2 repeats × 4 rounds × 2 clients × 3 steps × 20 records
    assert "roughly 16 minutes" in said(privacy=privacy, epsilons=[3], clients=2, audit=False, settings=settings)
    assert seen[-2:] == [5, 5]
    if privacy == "none":  # an epoch reads each record once, however unequal the clients: 2 × 4 × about 1,280
        epochs = {"rounds": 4, "local_epochs": 1, "batch_size": 20}
        assert "roughly 3 hours" in said(client_classes=[[0], list(range(1, 10))], settings=epochs)
