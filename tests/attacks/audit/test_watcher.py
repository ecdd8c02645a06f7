"""The watcher finds each way of adding noise, with its scale, and a replay gives back the recorded values."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from attacks.audit import watcher
from attacks.audit.watcher import Watcher, intercepting


def in_a_backward_hook(x):
    weight = torch.zeros(6, requires_grad=True)
    weight.register_hook(lambda gradient: gradient + 2 * torch.randn(6))
    (weight * torch.tensor(x)).sum().backward()
    return weight.grad


def in_four_draws(x):
    noise = torch.zeros(6)
    for _ in range(4):
        noise += torch.normal(0, 2, (6,))
    return torch.tensor(x) + noise / 2


def in_place(x):
    total = x.copy()
    total += np.random.default_rng().normal(0, 4, 6).astype(np.float32) / 2
    return total


WAYS = {
    "randn": lambda x: torch.tensor(x) + torch.randn(2, 3).view(-1).double() * 2,
    "alpha": lambda x: torch.tensor(x).add_(torch.empty(6).normal_(), alpha=2),
    "around": lambda x: torch.normal(torch.tensor(x), 2.0),
    "from NumPy": lambda x: torch.tensor(x) - torch.from_numpy(np.random.normal(scale=2, size=6)),
    "legacy NumPy": lambda x: x + 2 * np.random.RandomState().randn(6),
    "loc": lambda x: np.random.normal(x, 2),
    "Laplace in torch": lambda x: torch.tensor(x) + torch.distributions.Laplace(0.0, 2.0).sample((6,)),
    "Laplace in NumPy": lambda x: x + np.random.default_rng().laplace(0, 2, 6),
    "for each": lambda x: torch._foreach_add([torch.tensor(x)], [torch.randn(6)], alpha=2)[0],
    "hook": in_a_backward_hook,
    "shares": in_four_draws,
    "in place": in_place,
}


@pytest.mark.parametrize("name", WAYS)
def test_a_release_is_recorded_and_replayed(name):
    x = np.arange(1, 7, dtype=np.float32)
    with intercepting():
        with Watcher() as recording:
            first = WAYS[name](x)
        with Watcher(recording.releases) as replay:
            second = WAYS[name](x + 1)
    (recorded,), (replayed,) = recording.releases, replay.releases
    assert (recorded.kind == "laplace") == ("Laplace" in name)
    assert recorded.scale == pytest.approx(2)
    assert Path(recorded.site[0]) == Path(__file__)
    assert replayed.before - recorded.before == pytest.approx(np.ones(6))
    assert first.tolist() == second.tolist() != x.tolist()
    assert not replay.diverged


@pytest.mark.parametrize("change", [lambda noise: noise.clamp_(-1, 1), lambda noise: noise.abs(), torch.tanh])
def test_noise_that_was_changed_is_no_release(change):
    torch.manual_seed(0)
    with intercepting(), Watcher() as recording:
        torch.ones(50) + change(torch.randn(50))
    assert recording.releases == []


def test_a_replay_that_adds_no_noise_has_diverged():
    with intercepting():
        with Watcher() as recording:
            np.random.normal(np.ones(3))
        with Watcher(recording.releases) as replay:
            pass
    assert replay.diverged


def test_the_samplers_draw_what_they_would_have_and_are_put_back():
    originals = np.random.default_rng, np.random.normal, torch.from_numpy
    with intercepting(), Watcher():
        watched = np.random.default_rng(3).normal(0, 2, 5).tolist()
    assert watched == np.random.default_rng(3).normal(0, 2, 5).tolist()
    assert (np.random.default_rng, np.random.normal, torch.from_numpy) == originals


def test_it_loads_by_its_path_alone():
    code = (
        f"import sys; sys.path.append({str(Path(watcher.__file__).parents[1])!r}); import watcher; print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-I", "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"watcher", "numpy"} <= set(loaded.split())
    assert not {"attacks", "accounting", "privfed", "torch", "scipy"} & set(loaded.split())
