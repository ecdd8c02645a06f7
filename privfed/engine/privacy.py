"""Who is protected, who adds the noise and who is trusted. Methods ask the cohort, and the cohort asks these."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

import numpy as np
from torch import Tensor

from accounting import OutsidePlanError, Plan, Release, Stage, calibrate
from accounting.guarantee import Covered, Neighbours, Unit
from accounting.mechanisms.clipping import Contributed, Vectors
from accounting.mechanisms.sampling import WHOLE, Block, BlockLimits
from accounting.mechanisms.stack import MechanismStack, StackedSample
from privfed.engine.batches import Batch, PlainSample, RecordGradients, RecordSample
from privfed.engine.messages import Payload, SparseUpdate
from privfed.engine.schedule import ClientSums, LocalSGD, RecordSums, Schedule, Work, even_turns
from privfed.engine.stack import Lanes, Stack
from privfed.errors import InputError

Level = Literal["none", "record", "client"]
Trust = Literal["nobody", "aggregation", "server"]
_LEAST_EPSILON = 0.05
_VALUES_AT_ONCE = 2**20


class Upload(Protocol):
    """Sends each client's row of a payload to the server. `bytes_each` is its size, if it travels in another form."""

    def __call__(self, lanes: Lanes, name: str, payload: Payload, bytes_each: int | None = None) -> Payload: ...


@dataclass(frozen=True)
class Privacy:
    """A kind of privacy. This one is none at all, and each other overrides the steps to which it adds noise.

    Attributes:
        level: Its name in a study.
        unit: What the guarantee protects, if there is one.
        trust: Whom it trusts, as a study names that. `is_usual` if a study that names none gets this kind.
        neighbours: How the data sets that it makes hard to tell apart may differ.
        noise_added_by: "nobody", "each client", "the server" or "the aggregator".
        pools_steps: Whether all clients' steps of DP-SGD share one noise, so that each sum may hold only one step.
        correlates_noise: Whether the noise is correlated between rounds.
        shuffles: Whether an epoch is a shuffled pass. Where records are protected, batches must stay Poisson.
        trusted: Who must be honest for the guarantee to hold.
        covers: What the guarantee covers, for a method that trains one global model.
        covers_with_personal_models: The same, where each client trains a model of its own.
    """

    level: ClassVar[Level] = "none"
    unit: ClassVar[Unit | None] = None
    trust: ClassVar[Trust | None] = None
    is_usual: ClassVar[bool] = True
    neighbours: ClassVar[Neighbours] = "add-remove"
    noise_added_by: ClassVar[str] = "nobody"
    pools_steps: ClassVar[bool] = False
    correlates_noise: ClassVar[bool] = False
    shuffles: ClassVar[bool] = True
    trusted: ClassVar[tuple[str, ...]] = ()
    covers: ClassVar[tuple[Covered, ...]] = ()
    covers_with_personal_models: ClassVar[tuple[Covered, ...]] = ()

    @property
    def form(self) -> str:
        """What sets it apart within its level, in a few words."""
        return "correlated noise" if self.correlates_noise else f"trust {self.trust!r}"

    def plans(self, schedule: Schedule, clients: int, epsilon: float, delta: float) -> list[Plan]:
        """One for each party that adds noise, before calibration."""
        return []

    def notes(self, plans: tuple[Plan, ...]) -> list[str]:
        """What the report should say of its calibrated plans."""
        return []

    def noise_factor(self, clients: int, participation: float, rounds: int) -> float:
        """About how much noise the model gathers at one ε, over what it does under this level's usual trust."""
        return 1.0

    def rounds(self, stack: Stack, count: int, participation: float, public: np.random.Generator) -> Iterator[Lanes]:
        """Each round's clients."""
        turns, forced = even_turns(stack.clients, participation, public), np.array(stack.intervention.clients, np.int64)
        for _ in stack.round_numbers(count):
            yield stack.lanes_of(np.union1d(next(turns), forced))

    def sample_clients(self, stack: Stack, rate: float) -> AbstractContextManager[Lanes]:
        """A secret sample of the clients."""
        raise RuntimeError(f"no aggregator samples clients at privacy level {self.level!r}")

    def mechanisms(self, lanes: Lanes) -> MechanismStack:
        """The clients' own."""
        raise RuntimeError(f"clients have no mechanism at privacy level {self.level!r}")

    def sample_for(
        self, lanes: Lanes, name: str, schedule: Callable[[], Schedule]
    ) -> AbstractContextManager[StackedSample | PlainSample]:
        """A sample of each client's records, at the rate of the sums with this name."""
        listed = [sums for sums in _record_sums(schedule().besides + schedule().each_round) if sums.name == name]
        if not listed:
            raise OutsidePlanError(f"release {name!r} is not in the plan. List it in the method's schedule")
        rates = lanes.each(listed[0].sample_rates)
        return nullcontext(PlainSample(lanes.stack.plain_batches(lanes.numbers, lanes.rows, rates)))

    def sum_gradients(
        self, lanes: Lanes, gradients: RecordGradients, name: str, rates: np.ndarray, clip: float, out: Tensor
    ) -> np.ndarray:
        """Put the sum over one batch of each client in `out`, and return what to divide it by."""
        batches = lanes.stack.plain_batches(lanes.numbers, lanes.rows, rates)
        out.zero_()
        for block in batches.blocks(gradients.network.batch_limits):
            batch = Batch.of(lanes.stack, block)
            out.index_add_(0, batch.clients, gradients.sum(batch))
        return gradients.divisors(lanes.stack, batches)

    def allow_exact_sums(self) -> None:
        """Raise if the server may not learn an exact sum of what the clients send."""

    def allow_single_messages(self) -> None:
        """Raise if nothing may leave a client but its part of a sum."""

    def note_step(self, lanes: Lanes, result: Tensor, scale: float, offset: Callable[[], Tensor] | None) -> None:
        """Hear that `result` is scale × (the last mean gradient + offset), if that was the only step."""

    def hand_over(self, lanes: Lanes, name: str, payload: Payload, upload: Upload) -> None:
        """Give the aggregator what it computes a mean from."""
        self.allow_single_messages()
        upload(lanes, name, payload)

    def aggregate(
        self, lanes: Lanes, name: str, payload: Payload, clip: float, by_size: bool, upload: Upload
    ) -> Tensor:
        """Send the payload, and return the mean of its values that the server may use."""
        return exact_mean(lanes, _whole_values(upload(lanes, name, payload)), by_size)

    def noisy_mean(self, lanes: Lanes, name: str, values: Tensor, clip: float, upload: Upload) -> Tensor:
        """The release of a mean over clients."""
        return noisy_mean(lanes, name, values, clip)


@dataclass(frozen=True)
class RecordPrivacy(Privacy):
    """Each client protects its own records with DP-SGD and its own ledger, so it trusts no one."""

    level = "record"
    unit = "record"
    trust: ClassVar[Trust | None] = "nobody"
    noise_added_by = "each client"
    shuffles = False
    covers: ClassVar[tuple[Covered, ...]] = ("messages", "global-model")
    covers_with_personal_models: ClassVar[tuple[Covered, ...]] = ("messages", "personal-models")

    def plans(self, schedule: Schedule, clients: int, epsilon: float, delta: float) -> list[Plan]:
        """A client pays for every turn that it may get."""
        once, each_round = _record_sums(schedule.besides), _record_sums(schedule.each_round)
        if not once + each_round:
            raise _nothing_planned(self, "LocalSGD or RecordSums")
        columns = np.broadcast_arrays(*(np.asarray(sums.sample_rates, float) for sums in once + each_round))
        rates = np.stack(columns, -1) if columns[0].ndim else np.tile(columns, (clients, 1))
        turns = [1] * len(once) + [schedule.turns(len(rates))] * len(each_round)
        counts = np.stack([np.broadcast_to(sums.times, len(rates)) for sums in once + each_round], -1) * turns

        def stage(sums: RecordSums, rate: float, count: int) -> Stage:
            noise = sums.noise_multiplier * _noise_for_share(sums.share, rate, count, epsilon, delta)
            return Stage((Release(sums.name, noise),), rate, count, sums.claimed)

        rows = list(zip(map(tuple, rates.tolist()), map(tuple, counts.tolist()), strict=True))
        plans = {own: Plan(tuple(map(stage, once + each_round, *own))) for own in set(rows)}
        return [plans[own] for own in rows]

    def mechanisms(self, lanes: Lanes) -> MechanismStack:
        return lanes.mechanisms

    def sample_for(
        self, lanes: Lanes, name: str, schedule: Callable[[], Schedule]
    ) -> AbstractContextManager[StackedSample | PlainSample]:
        return lanes.mechanisms.sample(lanes.each([stage.sample_rate for stage, _ in lanes.stack.planned(name)]))

    def sum_gradients(
        self, lanes: Lanes, gradients: RecordGradients, name: str, rates: np.ndarray, clip: float, out: Tensor
    ) -> np.ndarray:
        """The DP-SGD step (Abadi et al., 2016). Its divisor is the batch's expected size, which is public."""
        with lanes.mechanisms.sample(rates) as sample:
            RecordSample(lanes.stack, gradients.network, sample).sum_into(out, name, gradients, clip)
        return gradients.public_divisors(rates * lanes.sizes)


@dataclass(frozen=True)
class ClientPrivacy(Privacy):
    """A trusted aggregator samples clients in secret, and releases only noisy sums of their clipped vectors."""

    level = "client"
    unit = "client"
    trust: ClassVar[Trust | None] = "server"
    noise_added_by = "the aggregator"
    trusted: ClassVar[tuple[str, ...]] = ("aggregator",)
    covers: ClassVar[tuple[Covered, ...]] = ("releases", "global-model")
    covers_with_personal_models: ClassVar[tuple[Covered, ...]] = ("releases",)

    def plans(self, schedule: Schedule, clients: int, epsilon: float, delta: float) -> list[Plan]:
        """One sample of clients serves all of a round's releases, so it is amplified once."""

        def stage(together: list[ClientSums], rate: float, count: int) -> Stage:
            def release(sums: ClientSums) -> Release:
                noise = _noise_for_share(sums.share, rate, count, epsilon, delta)
                return Release(sums.name, noise if sums.share is None else noise * math.sqrt(sums.times), sums.times)

            return Stage(tuple(map(release, together)), rate, count)

        stages = [
            stage([ClientSums(sums.name, 1, sums.share)], 1, sums.times) for sums in _client_sums(schedule.besides)
        ]
        if each_round := _client_sums(schedule.each_round):
            stages.append(stage(each_round, schedule.participation, schedule.rounds))
        if not stages:
            raise _nothing_planned(self, "ClientSums")
        return [Plan(tuple(stages))]

    def rounds(self, stack: Stack, count: int, participation: float, public: np.random.Generator) -> Iterator[Lanes]:
        for _ in stack.round_numbers(count):
            with self.sample_clients(stack, participation) as lanes:
                yield lanes

    def sample_clients(self, stack: Stack, rate: float) -> AbstractContextManager[Lanes]:
        return stack.sample_clients(rate)

    def allow_exact_sums(self) -> None:
        raise RuntimeError("at client level the aggregator releases only noisy means: use aggregate or noisy_mean")

    def aggregate(
        self, lanes: Lanes, name: str, payload: Payload, clip: float, by_size: bool, upload: Upload
    ) -> Tensor:
        """Sizes give no weight here: a large client would move the mean by more than the noise allows."""
        return noisy_mean(lanes, name, _whole_values(upload(lanes, name, payload)), clip)


PRIVACY: dict[Level, Privacy] = {own.level: own for own in (Privacy(), RecordPrivacy(), ClientPrivacy())}


def exact_mean(lanes: Lanes, values: Tensor, by_size: bool) -> Tensor:
    """Over each federation's lanes, of which all have as many."""
    count = lanes.stack.count
    shares = lanes.stack.tensor(lanes.sizes if by_size else np.ones(len(values)), values.dtype).view(count, 1, -1)
    flat = values.reshape(count, shares.shape[2], -1)
    return (shares / shares.sum(2, keepdim=True)).bmm(flat).view(count, *values.shape[1:])


def noisy_mean(lanes: Lanes, name: str, values: Tensor, clip: float) -> Tensor:
    """(Σ clip_C(value) + N(0, z²C²I)) / the expected number of clients (McMahan et al., 2018)."""
    if lanes.sample is None:
        raise RuntimeError("a noisy mean needs a whole cohort from federation.rounds at client level")
    stack, rows = lanes.stack, values.flatten(1)

    def contribute(block: Block) -> Contributed:
        positions = np.searchsorted(lanes.numbers, block.lanes[:, None] * stack.clients + block.units)
        return Contributed(Vectors(stack.take(rows, positions.ravel()).unflatten(0, positions.shape)))

    total = rows.new_empty(stack.count, rows.shape[1])
    limits = BlockLimits(units=max(1, _VALUES_AT_ONCE // rows.shape[1])) if rows.is_cpu else WHOLE
    lanes.sample.release(name, contribute, clip=clip, out=total, limits=limits)
    return total.view(len(total), *values.shape[1:]) / lanes.expected_count


def _whole_values(payload: Payload) -> Tensor:
    return payload.descent() if isinstance(payload, SparseUpdate) else payload.values


def _record_sums(work: tuple[Work, ...]) -> list[RecordSums]:
    return [own.sums if isinstance(own, LocalSGD) else own for own in work if not isinstance(own, ClientSums)]


def _client_sums(work: tuple[Work, ...]) -> list[ClientSums]:
    return [own for own in work if isinstance(own, ClientSums)]


def _noise_for_share(share: float | None, rate: float, count: int, epsilon: float, delta: float) -> float:
    """What alone would spend about this share of ε². Calibration then scales all releases together."""
    if share is None:
        return 1.0
    return calibrate(rate, count, max(_LEAST_EPSILON, epsilon * math.sqrt(share)), delta) or 1.0


def _nothing_planned(privacy: Privacy, needed: str) -> InputError:
    return InputError(
        f"its schedule has no {needed}, so nothing would get noise at {privacy.level} level. "
        "List what it releases there, or leave that level out of its `levels`"
    )
