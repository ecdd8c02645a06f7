"""The mechanisms of many parties, stepped together. All DP noise is drawn here, after the ledger is charged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from accounting.ledger import Ledger, OutsidePlanError, SampleAccount
from accounting.mechanisms.clipping import Contributed, OneHots
from accounting.mechanisms.noise import NoiseStream, fill_with_laplace_noise, fill_with_noise
from accounting.mechanisms.sampling import WHOLE, Block, BlockLimits, UnitLists, poisson_sample
from accounting.mechanisms.tape import Entry, Tape
from accounting.plan import Noise, Plan
from accounting.streams import Streams
from accounting.validation import InvalidValueError, check_positive, check_rate

_FIRST_CANARY = 2**40
_CANARY_LENGTH = 100  # in clip norms, or missing clipping would go unseen


class Party:
    """What one holder of data keeps between releases."""

    def __init__(self, plan: Plan, units: np.ndarray, streams: Streams, tape: Tape | None = None) -> None:
        self.ledger = Ledger(plan)
        self.units = units
        self.noise = NoiseStream(streams)
        self.coin_key = streams.secret_word("sampling")
        self.draws = 0
        self.tape = tape


class MechanismStack:
    def __init__(self, parties: Sequence[Party], always_sampled: Sequence[int] = ()) -> None:
        self.parties = parties
        self._always_sampled = always_sampled
        self._units = UnitLists.of([party.units for party in parties])
        self._keys = np.array([party.coin_key for party in parties], dtype=np.uint64)
        self.one_of_each_plan = list({id(party.ledger.plan): party.ledger for party in parties}.values())
        self._canaries = None
        if any(party.tape is not None and len(party.tape.canaries) for party in parties):
            self._canaries = UnitLists.of([(party.tape or Tape()).canaries + _FIRST_CANARY for party in parties])

    @contextmanager
    def sample(self, rates: float | np.ndarray) -> Iterator["StackedSample"]:
        """A Poisson sample of each party's units. The releases made inside the block are charged as one event."""
        for rate in np.unique(rates).tolist():
            check_rate("sample_rate", rate)
        rates = np.broadcast_to(np.asarray(rates, dtype=np.float64), len(self.parties))
        draws = np.array([party.draws for party in self.parties], dtype=np.int64)
        for party in self.parties:
            party.draws += 1
        accounts = [SampleAccount(rate, draw=draw) for rate, draw in zip(rates.tolist(), draws.tolist(), strict=True)]
        canaries = self._canaries and self.draw_units(self._canaries, rates, self._keys, draws)
        sample = StackedSample(self, self.draw_units(self._units, rates, self._keys, draws), accounts, canaries)
        try:
            yield sample
        finally:
            sample.is_open = False
        if not sample.was_used:
            raise OutsidePlanError("a sample was drawn and nothing was released; an empty batch is a step too")

    def add_claimed_noise(self, name: str, values: Tensor, sensitivity: float) -> Tensor:
        """Noise on `values` [lanes, size], scaled to a sensitivity that nothing enforces. This is not DP."""
        everyone = StackedSample(self, self._units, [SampleAccount(1.0, claimed=True) for _ in self.parties])
        return everyone._add_claimed_noise(name, values.detach(), check_positive("sensitivity", sensitivity))

    def draw_units(self, units: UnitLists, rates: np.ndarray, keys: np.ndarray, draws: np.ndarray) -> UnitLists:
        return poisson_sample(units, rates, keys, draws, self._always_sampled)

    def draw_noise(self, out: np.ndarray, scales: np.ndarray, noise: Noise) -> None:
        fill = fill_with_noise if noise == "gaussian" else fill_with_laplace_noise
        fill(out, [party.noise for party in self.parties], scales)


class StackedSample:
    def __init__(
        self, stack: MechanismStack, units: UnitLists, accounts: list[SampleAccount], canaries: UnitLists | None = None
    ) -> None:
        self._stack = stack
        self._parties = stack.parties
        self._units = units
        self._accounts = accounts
        self._canaries = canaries
        self.is_open = True
        self.was_used = False

    @property
    def units(self) -> UnitLists:
        """Who was sampled. This is secret: amplification holds only while it stays so."""
        self._check_open()
        return self._units

    def noise_of(self, name: str) -> Noise:
        kinds = {ledger.planned(name).noise for ledger in self._stack.one_of_each_plan}
        if len(kinds) > 1 or "randomised-response" in kinds:
            raise OutsidePlanError(
                f"release {name!r} is planned as {' and '.join(sorted(kinds))}, not as one noisy sum"
            )
        return next(iter(kinds), "gaussian")

    def release(
        self,
        name: str,
        contribute: Callable[[Block], Contributed],
        *,
        clip: float,
        out: Tensor,
        group_count: int | None = None,
        limits: BlockLimits = WHOLE,
    ) -> Tensor:
        """Σ clip_C(vᵢ) + N(0, z²C²I) in each lane, with z and the kind of noise from the lane's plan.

        `contribute` is asked for one block of the sample at a time, so that it can work in cache. The result
        overwrites `out` [lanes, size], so its shape never depends on the data.
        """
        clip, noise = check_positive("clip", clip), self.noise_of(name)
        multipliers = self._charge_and_draw(name, clip, noise, out)
        recording = _Recording(self._parties, out, self._units)
        for block in self._units.blocks(limits):
            contributed = contribute(block)
            if noise == "laplace" and getattr(contributed.contributions, "order", 2) != 1:
                raise InvalidValueError("contributions", "must have L1 norms (order = 1) under Laplace noise")
            factors, sums = _add_clipped(contributed, block, clip, group_count, out)
            recording.add(block, sums, contributed, factors, group_count)
        if self._canaries is None:
            return self._taped(name, clip, noise, multipliers, recording, out)
        planted = torch.zeros_like(out)
        for block in self._canaries.blocks(WHOLE):
            vectors = OneHots(torch.from_numpy(block.units - _FIRST_CANARY), _CANARY_LENGTH * clip, out)
            _add_clipped(Contributed(vectors), block, clip, None, planted)
        return self._taped(name, clip, noise, multipliers, recording, out.add_(planted)).sub_(planted)

    def _add_claimed_noise(self, name: str, values: Tensor, sensitivity: float) -> Tensor:
        out = torch.empty_like(values, dtype=torch.promote_types(values.dtype, torch.float32)).contiguous()
        noise = self.noise_of(name)
        multipliers = self._charge_and_draw(name, sensitivity, noise, out)
        recording = _Recording(self._parties, out)
        recording.sums = values.clone()
        return self._taped(name, sensitivity, noise, multipliers, recording, out.add_(values))

    def _charge_and_draw(self, name: str, clip: float, noise: Noise, out: Tensor) -> list[float]:
        self._check_open()
        lanes = zip(self._parties, self._accounts, strict=True)
        multipliers = [party.ledger.charge(name, account) for party, account in lanes]
        self.was_used = True
        self._stack.draw_noise(out.numpy(), clip * np.array(multipliers), noise)
        return multipliers

    def _taped(
        self, name: str, clip: float, noise: Noise, multipliers: list[float], recording: "_Recording", out: Tensor
    ) -> Tensor:
        units = self._units.split() if recording.tapes else []
        for lane, tape in recording.tapes.items():
            vectors = torch.cat(recording.vectors[lane]) if lane in recording.vectors else None
            account, values = self._accounts[lane], (units[lane], vectors, recording.sums[lane], out[lane].clone())
            out[lane] = tape.enter(
                Entry(name, account.sample_rate, clip, multipliers[lane], *values, noise, account.draw)
            )
        return out

    def _check_open(self) -> None:
        if not self.is_open:
            raise OutsidePlanError("this sample's block has ended; draw a new sample")


def _add_clipped(
    contributed: Contributed, block: Block, clip: float, group_count: int | None, out: Tensor
) -> tuple[Tensor, Tensor]:
    """Add a block's clipped sums to its lanes of `out`. Return the clipping factors and the sums."""
    factors = contributed.factors(clip, torch.from_numpy(block.mask))
    sums = contributed.sum(factors, group_count).detach()
    if sums.shape[1:] != out.shape[1:]:
        raise InvalidValueError("contributions", f"have size {sums.shape[1]}, not {out.shape[1]}")
    out.index_add_(0, torch.from_numpy(block.lanes), sums)
    return factors, sums


class _Recording:
    """The inputs of one release, gathered block by block for the lanes that have a tape."""

    def __init__(self, parties: Sequence[Party], out: Tensor, sample: UnitLists | None = None) -> None:
        self.tapes = {lane: party.tape for lane, party in enumerate(parties) if party.tape is not None}
        self.sums = torch.zeros_like(out if self.tapes else out[:0])
        self.vectors: dict[int, list[Tensor]] = {}
        self._watched: dict[int, np.ndarray] = {}
        for lane, tape in self.tapes.items():
            tape.begin(parties[lane].units)
        if sample is not None and any(tape.keeps_contributions for tape in self.tapes.values()):
            units = sample.split()
            self._watched = {lane: t.watches(units[lane]) for lane, t in self.tapes.items() if t.keeps_contributions}
            self.vectors = {lane: [self.sums[:0]] for lane in self._watched}

    def add(self, block: Block, sums: Tensor, contributed: Contributed, factors: Tensor, groups: int | None) -> None:
        if self.tapes:
            self.sums.index_add_(0, torch.from_numpy(block.lanes), sums)
        if not self._watched:
            return
        wanted = np.zeros_like(block.mask)
        for row, (lane, count) in enumerate(zip(block.lanes.tolist(), block.mask.sum(1).tolist(), strict=True)):
            if lane in self._watched:
                wanted[row, :count], self._watched[lane] = self._watched[lane][:count], self._watched[lane][count:]
        turns = wanted.cumsum(1) * wanted
        # Each clipped vector is built as the sum that it would give alone, so that a wrong norm shows.
        for turn in range(1, int(turns.max()) + 1):
            chosen = turns == turn
            vectors = contributed.sum(factors * torch.from_numpy(chosen), groups).detach()
            for row in np.flatnonzero(chosen.any(1)).tolist():
                self.vectors[block.lanes[row]].append(vectors[row : row + 1].clone())
