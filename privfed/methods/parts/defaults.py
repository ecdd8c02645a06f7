"""Default hyper-parameters for SGD, from public facts alone, so that they cost no privacy.

The constants were chosen on the public splits of several image and table data sets; docs/methods.md has the rules.
"""

import math
from dataclasses import dataclass
from typing import Any

from accounting.pricing.gaussian import gaussian_mu
from privfed.engine.facts import PublicFacts

CLIENT_BATCH = 32
_CLIENTS_A_ROUND = 60
_LARGEST_PLAIN_RATE = 0.5
_LONGEST_SEPARATION = 10
_FEWEST_IN_A_TURN = 10
_TURNS = 20


@dataclass(frozen=True)
class Effort:
    """How much clients train."""

    rounds: int
    local_steps: int
    sample_rate: float


def participation(clients: int) -> float:
    """The share of the clients in a round."""
    return round(min(1.0, max(0.1, _CLIENTS_A_ROUND / clients)), 2)


def plain_effort(facts: PublicFacts, mean_size: float, batch: int) -> Effort:
    """For clients that train without noise."""
    rate = tidy(min(1.0, max(0.02, batch / mean_size)))
    most_steps = 10 if mean_size > sum(facts.sizes) / _CLIENTS_A_ROUND else 3
    return Effort(40 if facts.level == "client" else 50, min(most_steps, max(3, math.ceil(0.6 / rate))), rate)


def private_effort(facts: PublicFacts) -> Effort:
    """For DP-SGD, which wants large batches: at least ten epochs, in 40 rounds."""
    rate = tidy(min(0.25, max(0.01, 9 / math.sqrt(sum(facts.sizes)))))
    return Effort(40, max(2, round(10 / rate / 40)), rate)


def suited_to_trust(facts: PublicFacts, usual: dict[str, Any]) -> dict[str, Any]:
    """Changes to the `usual` schedule: one step for each sum, or many small rounds for correlated noise."""
    if facts.privacy.pools_steps:
        rounds = usual["rounds"] * usual["local_steps"]
        return {"rounds": rounds, "local_steps": 1, "participation": 1.0, "averaged_share": 0.25}
    if facts.privacy.correlates_noise:
        separation = max(1, min(_LONGEST_SEPARATION, facts.clients // _FEWEST_IN_A_TURN))
        rounds, steps = max(usual["rounds"], _TURNS * separation), math.ceil(usual["local_steps"] / 3)
        return {"rounds": rounds, "local_steps": steps, "participation": 1 / separation, "averaged_share": 0.25}
    return {}


def noise_factor(facts: PublicFacts, values: dict[str, Any]) -> float:
    """How much noise the model gathers, over what it would under the usual trust. Averaging cancels some."""
    privacy = facts.privacy
    cancelled = 2 if privacy.correlates_noise else 1.4 if privacy.pools_steps else 1
    factor = privacy.noise_factor(facts.clients, values["participation"], values["rounds"])
    return factor / cancelled if values.get("averaged_share") else factor


def plain_learning_rate(facts: PublicFacts) -> float:
    """Half the rate at which gradient descent would diverge at the start."""
    return tidy(1 / max(facts.curvature, 1 / _LARGEST_PLAIN_RATE))


def noisy_step(facts: PublicFacts, units: float, steps: int, longest: float) -> float:
    """The length of a step along a noisy mean of unit vectors, at most `longest`.

    Over `steps` steps of this length on `units` records or clients, the noise that a weight gathers has deviation
    about length × steps / (μ × units). Accuracy peaks where that is near a weight's initial size.
    """
    tolerated = 0.13 * (64 / math.prod(facts.input_shape)) ** 0.25
    length = tolerated * gaussian_mu(facts.epsilon, facts.delta) * units / steps
    return facts.task.step_share / math.hypot(1 / length, 1 / longest)


def server_step_sizes(facts: PublicFacts, values: dict[str, Any]) -> dict[str, float]:
    """The server's learning rate, where its mean is noisy."""
    if facts.level != "client":
        return {}
    step = noisy_step(facts, facts.clients / noise_factor(facts, values), values["rounds"], longest=0.75)
    return {"server_learning_rate": tidy(step / values["clip"])}


def tidy(value: float) -> float:
    """Rounded to two digits."""
    return float(f"{value:.2g}")
