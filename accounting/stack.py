"""The mechanisms of many parties, stepped together. All DP noise is drawn here, after the ledger is charged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from accounting.clipping import Contributed
from accounting.ledger import Ledger, OutsidePlanError, SampleAccount
from accounting.noise import NoiseStream, standard_normal
from accounting.plan import Plan
from accounting.sampling import Block, UnitLists, poisson_sample
from accounting.streams import Streams
from accounting.tape import Entry, Tape
from accounting.validation import InvalidValueError, check_positive, check_rate

_NOISE_VALUES_IN_CACHE = 2**16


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
        self._parties = parties
        self._always_sampled = always_sampled
        self._units = UnitLists.of([party.units for party in parties])
        self._keys = np.array([party.coin_key for party in parties], dtype=np.uint64)

    @contextmanager
    def sample(self, rates: float | np.ndarray) -> Iterator["StackedSample"]:
        """A Poisson sample of each party's units. The releases made inside the block are charged as one event."""
        for rate in np.unique(rates).tolist():
            check_rate("sample_rate", rate)
        rates = np.broadcast_to(np.asarray(rates, dtype=np.float64), len(self._parties))
        draws = np.array([party.draws for party in self._parties], dtype=np.int64)
        for party in self._parties:
            party.draws += 1
        units = poisson_sample(self._units, rates, self._keys, draws, self._always_sampled)
        sample = StackedSample(self._parties, units, [SampleAccount(rate) for rate in rates.tolist()])
        try:
            yield sample
        finally:
            sample.is_open = False
        if not sample.was_used:
            raise OutsidePlanError("a sample was drawn and nothing was released; an empty batch is a step too")

    def add_claimed_noise(self, name: str, values: Tensor, sensitivity: float) -> Tensor:
        """Noise on `values` [lanes, size], scaled to a sensitivity that nothing enforces. This is not DP."""
        accounts = [SampleAccount(1.0, claimed=True) for _ in self._parties]
        everyone = StackedSample(self._parties, self._units, accounts)
        return everyone.publish(name, values.detach().clone(), check_positive("sensitivity", sensitivity))


class StackedSample:
    def __init__(self, parties: Sequence[Party], units: UnitLists, accounts: list[SampleAccount]) -> None:
        self._parties = parties
        self._units = units
        self._accounts = accounts
        self.is_open = True
        self.was_used = False

    @property
    def units(self) -> UnitLists:
        """Who was sampled. This is secret: amplification holds only while it stays so."""
        self._check_open()
        return self._units

    def release(
        self,
        name: str,
        contribute: Callable[[Block], Contributed],
        *,
        clip: float,
        zeros: Tensor,
        group_count: int | None = None,
        most_units: int = 2**62,
        most_lanes: int = 2**62,
    ) -> Tensor:
        """Σ clip_C(vᵢ) + N(0, z²C²I) in each lane, with z from the lane's plan.

        `contribute` is asked for one block of the sample at a time, within the given limits, so that it can work
        in cache. `zeros` [lanes, size] becomes the output, whose shape thus never depends on the data.
        """
        clip = check_positive("clip", clip)
        kept: dict[int, list[Tensor]] = {
            lane: [zeros.new_zeros(0, zeros.shape[1])]
            for lane, party in enumerate(self._parties)
            if party.tape is not None and party.tape.keeps_contributions
        }
        for block in self.units.blocks(most_units, most_lanes):
            contributed = contribute(block)
            factors = contributed.factors(clip, torch.from_numpy(block.mask))
            sums = contributed.sum(factors, group_count)
            if sums.shape[1:] != zeros.shape[1:]:
                raise InvalidValueError("contributions", f"have size {sums.shape[1]}, not {zeros.shape[1]}")
            zeros.index_add_(0, torch.from_numpy(block.lanes), sums.detach())
            if kept:
                _materialise(contributed, factors, block, group_count, kept)
        return self.publish(name, zeros, clip, {lane: torch.cat(rows) for lane, rows in kept.items()})

    def publish(self, name: str, sums: Tensor, clip: float, kept: dict[int, Tensor] | None = None) -> Tensor:
        """Charge each ledger, then add noise to `sums` in place. Only this module may call it."""
        self._check_open()
        lanes = list(zip(self._parties, self._accounts, strict=True))
        multipliers = [party.ledger.charge(name, account) for party, account in lanes]
        self.was_used = True
        before_noise = {lane: sums[lane].clone() for lane, party in enumerate(self._parties) if party.tape is not None}
        deviations = torch.tensor(multipliers, dtype=sums.dtype)[:, None] * clip
        step = max(1, _NOISE_VALUES_IN_CACHE // max(1, sums.shape[1]))
        for first in range(0, len(lanes), step):
            part = slice(first, first + step)
            noise = standard_normal([party.noise for party in self._parties[part]], sums.shape[1])
            sums[part].addcmul_(torch.from_numpy(noise), deviations[part])
        units = self._units.split() if before_noise else []
        for lane, exact in before_noise.items():
            party, account = lanes[lane]
            assert party.tape is not None
            vectors = (kept or {}).get(lane)
            output = sums[lane].clone()
            entry = Entry(name, account.sample_rate, clip, multipliers[lane], units[lane], vectors, exact, output)
            sums[lane] = party.tape.enter(entry)
        return sums

    def _check_open(self) -> None:
        if not self.is_open:
            raise OutsidePlanError("this sample's block has ended; draw a new sample")


def _materialise(
    contributed: Contributed, factors: Tensor, block: Block, group_count: int | None, kept: dict[int, list[Tensor]]
) -> None:
    """Build each clipped vector as the sum that it would give alone, so that a wrong norm shows."""
    for slot in range(factors.shape[1]):
        alone = torch.zeros_like(factors)
        alone[:, slot] = factors[:, slot]
        vectors = contributed.sum(alone, group_count)
        for row in np.flatnonzero(block.mask[:, slot]):
            if block.lanes[row] in kept:
                kept[block.lanes[row]].append(vectors[row : row + 1].clone())
