"""Client-level DP where everyone knows whose turn it is: with correlated noise, a secure sum, or no trust at all."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from torch import Tensor

from accounting import OutsidePlanError, Plan, Stage
from accounting.correlated import Blt
from accounting.cycle import Cycle
from accounting.guarantee import Neighbours
from accounting.mechanisms.clipping import Contributed, Slotted
from accounting.noise.processes import Noise
from accounting.pricing.sensitivity import Turns
from accounting.shares import LocalGaussian, Share
from accounting.units import Block
from privfed.engine.messages import Opaque, Payload, SparseUpdate
from privfed.engine.privacy import ClientPrivacy, Upload
from privfed.engine.schedule import Schedule
from privfed.engine.stack import Lanes, Stack
from privfed.errors import UnsupportedError


def separation_of(participation: float) -> int:
    """The number of rounds from one of a client's turns to the next."""
    return max(1, round(1 / participation))


@dataclass(frozen=True)
class InTurns(ClientPrivacy, ABC):
    """Clients take turns in a fixed cycle, which earns no amplification and needs no secret."""

    is_usual = False
    neighbours: ClassVar[Neighbours] = "zero-out"

    @abstractmethod
    def noise_for(self, stage: Stage, cycle: Cycle, clients: int) -> Noise:
        """That of a stage of the usual plan, once its samples follow this cycle."""

    def plans(self, schedule: Schedule, clients: int, epsilon: float, delta: float) -> list[Plan]:
        def in_turns(stage: Stage) -> Stage:
            cycle = Cycle(min(clients, separation_of(stage.sample_rate)))
            noise = self.noise_for(stage, cycle, clients)
            releases = tuple(replace(release, noise=noise) for release in stage.releases)
            return Stage(releases, 1 / cycle.separation, stage.samples, sampler=cycle)

        return [Plan(tuple(map(in_turns, plan.stages))) for plan in super().plans(schedule, clients, epsilon, delta)]

    def noise_factor(self, clients: int, participation: float, rounds: int) -> float:
        return math.sqrt(separation_of(participation))

    @contextmanager
    def sample_clients(self, stack: Stack, rate: float) -> Iterator[Lanes]:
        """A client that an audit has removed keeps its turns, and adds zero."""
        cycle = Cycle(min(stack.clients, separation_of(rate)))
        first = stack.samples_by(cycle) % cycle.separation
        due = np.union1d(np.arange(first, stack.clients, cycle.separation), stack.intervention.clients)
        with stack.sample_clients(1 / cycle.separation, cycle) as drawn:
            yield replace(drawn, numbers=stack.lanes_of(due.astype(np.int64)).numbers)


@dataclass(frozen=True)
class CorrelatedPrivacy(InTurns):
    """A trusted aggregator adds noise that mostly cancels over the rounds (DP-FTRL, with a BLT of two buffers)."""

    correlates_noise = True

    def noise_for(self, stage: Stage, cycle: Cycle, clients: int) -> Noise:
        if stage.samples == 1:
            return "gaussian"
        if sum(release.repeats for release in stage.releases) > 1:
            raise UnsupportedError("it makes several releases in a round, and the noise is correlated for one")
        return Blt.fitted(stage.samples, cycle.separation)

    def noise_factor(self, clients: int, participation: float, rounds: int) -> float:
        turns = Turns(rounds, separation_of(participation))
        noise = Blt.fitted(turns.rounds, turns.separation)
        error = noise.sensitivity_squared(turns) * noise.mean_error(rounds)
        return turns.separation * math.sqrt(error / (rounds * (rounds + 1) / 2))


@dataclass(frozen=True)
class NoisyClients(InTurns):
    """Each client clips its own vector and adds noise to it, and nothing else leaves it."""

    noise_added_by = "each client"

    def allow_single_messages(self) -> None:
        raise OutsidePlanError(
            f"with trust {self.trust!r}, a client sends nothing but its part of cohort.aggregate or cohort.noisy_mean"
        )

    def hand_over(self, lanes: Lanes, name: str, payload: Payload, upload: Upload) -> None:
        """There is no one to trust with it, so it stays with the client."""

    def aggregate(
        self, lanes: Lanes, name: str, payload: Payload, clip: float, by_size: bool, upload: Upload
    ) -> Tensor:
        if isinstance(payload, SparseUpdate):
            raise OutsidePlanError(f"message {name!r} is sparse, and noise fills every place. Send a whole Update")
        return self._mean(lanes, name, payload, clip, upload)

    def noisy_mean(self, lanes: Lanes, name: str, values: Tensor, clip: float, upload: Upload) -> Tensor:
        return self._mean(lanes, name, Opaque(values), clip, upload)

    def _mean(self, lanes: Lanes, name: str, payload: Payload, clip: float, upload: Upload) -> Tensor:
        """Clients who have left the cohort are dropouts. A sum that too few stay for is zero, and nothing is sent."""
        due, stack, values = lanes.whole or lanes, lanes.stack, payload.values
        if due.sample is None:
            raise RuntimeError("a noisy mean needs a cohort from federation.rounds")
        places, slots = np.searchsorted(due.numbers, lanes.numbers), len(due.numbers) // stack.count
        size = values.shape[1:].numel()
        width, message_bytes = self._on_the_wire(stack, name, size)
        rows = values.new_zeros(len(due.numbers), width)
        rows[:, :size].index_copy_(0, stack.tensor(places), values.flatten(1))

        def contribute(block: Block) -> Contributed:
            own = np.searchsorted(due.numbers, block.lanes[:, None] * stack.clients + block.units)
            vectors = stack.take(rows, own.ravel()).unflatten(0, own.shape)
            return Contributed(Slotted(vectors, stack.tensor(own % slots), slots))

        noisy = rows.new_empty(stack.count, slots * rows.shape[1])
        due.sample.release(name, contribute, clip=clip, out=noisy, slots=slots)
        process = due.sample.process_of(name)
        is_sent = (lanes.turnout >= (process.quorum if isinstance(process, Share) else 0))[lanes.federations]
        senders, sent = Lanes(stack, lanes.numbers[is_sent]), stack.take(noisy.view_as(rows), places[is_sent])
        seen = sent[:, :size].reshape(len(sent), *values.shape[1:])
        payload = payload if is_sent.all() else payload.rows(stack.tensor(is_sent))
        upload(senders, name, _holding(payload, seen), message_bytes)
        totals = sent.new_zeros(stack.count, width).index_add_(0, stack.tensor(senders.federations), sent)
        opened = self._opened(stack, name, totals, clip)[:, :size]
        return opened.reshape(stack.count, *values.shape[1:]) / due.expected_count

    def _on_the_wire(self, stack: Stack, name: str, size: int) -> tuple[int, int | None]:
        """The number of values that a client sends for `size` of its own, and their bytes unless they are floats."""
        return size, None

    def _opened(self, stack: Stack, name: str, totals: Tensor, clip: float) -> Tensor:
        """What the server gets for the sums of the clients' messages."""
        return totals


@dataclass(frozen=True)
class SharedClientPrivacy(NoisyClients):
    """Each client adds a share of the noise to its clipped vector, and a secure sum hides all but the total."""

    trust = "aggregation"

    colluders: int = 1
    dropouts: int = 0

    def noise_for(self, stage: Stage, cycle: Cycle, clients: int) -> Noise:
        return Share(clients // cycle.separation, self.colluders, self.dropouts)

    def noise_factor(self, clients: int, participation: float, rounds: int) -> float:
        cohort = max(1, clients // separation_of(participation))
        honest = max(1, cohort - self.colluders - self.dropouts)
        return super().noise_factor(clients, participation, rounds) * math.sqrt(cohort / honest)


@dataclass(frozen=True)
class LocalPrivacy(NoisyClients):
    """Local DP: each client adds all the noise, so its messages hide all of its data from everyone."""

    trust = "nobody"
    neighbours = "replace-one"
    trusted = ()
    covers = ("messages", "global-model")
    covers_with_personal_models = ("messages",)

    def noise_for(self, stage: Stage, cycle: Cycle, clients: int) -> Noise:
        return LocalGaussian()

    def noise_factor(self, clients: int, participation: float, rounds: int) -> float:
        return 2 * math.sqrt(clients)


def _holding(payload: Payload, values: Tensor) -> Payload:
    """The payload with these values. One with further tensors would send those without noise, so it loses its type."""
    if len(payload.sent) > 1:
        return Opaque(values)
    return replace(payload, **{next(iter(payload.tensors)): values})
