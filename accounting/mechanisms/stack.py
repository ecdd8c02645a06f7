"""The mechanisms of many parties, stepped together. All DP noise is drawn here, after the ledger is charged."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from accounting.integers.skellam import Skellam
from accounting.ledger import Ledger, OutsidePlanError, SampleAccount
from accounting.mechanisms.clipping import Contributed, OneHots
from accounting.mechanisms.integers import Lattice
from accounting.mechanisms.sampling import draw_sample
from accounting.mechanisms.tape import Entry, Tape
from accounting.noise.on_device import DeviceNoise
from accounting.noise.processes import Gaussian, Noise, NoiseProcess, as_process
from accounting.noise.stream import NoiseStream
from accounting.placement import placed, sent
from accounting.plan import Plan
from accounting.samplers import POISSON, Sampler
from accounting.streams import Streams
from accounting.units import WHOLE, Block, BlockLimits, UnitLists
from accounting.validation import InvalidValueError, check_positive, check_rate

FIRST_CANARY = 2**40
_CANARY_LENGTH = 100  # in clip norms, or missing clipping would go unseen


class Party:
    """What one holder of data keeps between releases."""

    def __init__(self, plan: Plan, units: np.ndarray, streams: Streams, tape: Tape | None = None) -> None:
        self.ledger = Ledger(plan)
        self.units = units
        self.noise = NoiseStream(streams)
        states = {release.name: release.process.start() for stage in plan.stages for release in stage.releases}
        self.noise_states = {name: state for name, state in states.items() if state is not None}
        self.coin_key = streams.secret_word("sampling")
        self.draws = 0
        self.tape = tape


class MechanismStack:
    """The mechanisms of many parties, which sample and release together. Each party is one lane of every array.

    Args:
        parties: Each has its own plan, units and secret streams.
        always_sampled: The ids of an audit's probes, which are in every sample. That voids the price.
    """

    def __init__(self, parties: Sequence[Party], always_sampled: Sequence[int] = ()) -> None:
        self.parties = parties
        self._always_sampled = always_sampled
        self._units = UnitLists.of([party.units for party in parties])
        self._keys = np.array([party.coin_key for party in parties], dtype=np.uint64)
        self.one_of_each_plan = list({id(party.ledger.plan): party.ledger for party in parties}.values())
        self._samplers = {stage.sampler for ledger in self.one_of_each_plan for stage in ledger.plan.stages}
        self._sampler: Sampler = POISSON
        self._has_turn_rules = any(ledger.turn_rules for ledger in self.one_of_each_plan)
        self._noises: dict[str, Noise] = {}
        self._device_noise: DeviceNoise | None = None
        self._canaries = None
        if any(party.tape is not None and len(party.tape.canaries) for party in parties):
            self._canaries = UnitLists.of([(party.tape or Tape()).canaries + FIRST_CANARY for party in parties])

    @contextmanager
    def sample(self, rates: float | np.ndarray, sampler: Sampler | None = None) -> Iterator["StackedSample"]:
        """A sample of each party's units. The releases made inside the block are charged as one event."""
        for rate in np.unique(rates).tolist():
            check_rate("sample_rate", rate)
        rates = np.broadcast_to(np.asarray(rates, dtype=np.float64), len(self.parties))
        self._sampler = sampler = self._planned_sampler(rates) if sampler is None else sampler
        draws = np.array([party.draws for party in self.parties], dtype=np.int64)
        for party in self.parties:
            party.draws += 1
        lanes = zip(rates.tolist(), draws.tolist(), strict=True)
        accounts = [SampleAccount(rate, False, draw, None, {}, sampler) for rate, draw in lanes]
        if sampler.counts_by_stage:
            parties = zip(self.parties, rates.tolist(), strict=True)
            draws = np.array([party.ledger.samples_by(sampler, rate) for party, rate in parties], dtype=np.int64)
        canaries = self._canaries and self.draw_units(self._canaries, rates, self._keys, draws)
        units = self.draw_units(self._units, rates, self._keys, draws)
        if self._has_turn_rules:
            # An audit's probes are in every sample, out of turn.
            for account, own in zip(accounts, units.split(), strict=True):
                account.units = own[~np.isin(own, self._always_sampled)]
        sample = StackedSample(self, units, accounts, canaries)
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
        """The units of the sample that is being drawn. A control overrides it to plant a fault."""
        return draw_sample(self._sampler, units, rates, keys, draws, self._always_sampled)

    def draw_noise(self, out: np.ndarray, scales: np.ndarray, noise: Noise) -> None:
        """Overwrite each lane's row of `out` with fresh noise. A control overrides it to plant a fault."""
        as_process(noise).draw(out, [party.noise for party in self.parties], scales)

    def fill_with_noise(self, name: str, out: Tensor, scales: np.ndarray, noise: Noise) -> None:
        """A release's noise. On a device, Gaussian noise is drawn there, and any other is sent."""
        has_states = self.parties and name in self.parties[0].noise_states
        states = [party.noise_states[name] for party in self.parties] if has_states else []
        process = as_process(noise)
        is_plain = type(process).draw is Gaussian.draw and type(self).draw_noise is MechanismStack.draw_noise
        if out.device.type != "cpu" and isinstance(process, Gaussian) and is_plain and not states:
            self._device_noise = self._device_noise or DeviceNoise([party.noise for party in self.parties], out.device)
            self._device_noise.fill(out, process.spread * scales)
            return
        here = out if out.device.type == "cpu" else torch.empty_like(out, device="cpu")
        rows = here.numpy()
        # Correlated noise is scaled last, so that what a state remembers does not depend on the clip norm.
        self.draw_noise(rows, np.ones_like(scales) if states else scales, noise)
        for row, scale, state in zip(rows, scales, states, strict=False):
            row[:] = scale * state.correlate(row.copy())
        if here is not out:
            out.copy_(sent(here, out.device))

    def noise_of(self, name: str) -> Noise:
        """The noise that every lane plans for a release, which must be a noisy sum."""
        if name not in self._noises:
            planned = {ledger.planned(name).noise for ledger in self.one_of_each_plan}
            if len(planned) > 1 or not all(as_process(noise).is_additive for noise in planned):
                found = " and ".join(sorted(map(str, planned)))
                raise OutsidePlanError(f"release {name!r} is planned as {found}, not as one noisy sum")
            self._noises[name] = next(iter(planned), "gaussian")
        return self._noises[name]

    def _planned_sampler(self, rates: np.ndarray) -> Sampler:
        """A sample is drawn before any release names its stage, so only the rate can tell the stages apart."""
        samplers = self._samplers
        if len(samplers) > 1:
            lanes = zip(self.parties, rates.tolist(), strict=True)
            samplers = {s.sampler for party, rate in lanes for s in party.ledger.plan.stages if s.sample_rate == rate}
        if len(samplers) > 1:
            raise InvalidValueError("sampler", "must be given, since the plan has several at this sample rate")
        return next(iter(samplers), POISSON)


class StackedSample:
    """One sample of each lane's units, from which releases can be made until its block ends.

    With `keeps_inputs`, the last release leaves its private `clipped_sums`, and in `unreplayed` its output as it was
    before any tape replaced it.
    """

    keeps_inputs = False
    clipped_sums: Tensor
    unreplayed: Tensor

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
        """The noise that is planned for a release: a process, or a built-in one's name."""
        return self._stack.noise_of(name)

    def process_of(self, name: str) -> NoiseProcess:
        """The noise process of a release. Its `norm_order` is the norm that contributions must have."""
        return as_process(self.noise_of(name))

    def release(
        self,
        name: str,
        contribute: Callable[[Block], Contributed],
        *,
        clip: float,
        out: Tensor,
        group_count: int | None = None,
        limits: BlockLimits = WHOLE,
        slots: int = 1,
    ) -> Tensor:
        """Σ clip_C(vᵢ) + N(0, z²C²I) in each lane, with z and the noise process from the lane's plan.

        `contribute` is asked for one block of the sample at a time, so that it can work in cache. The result
        overwrites `out` [lanes, size], so its shape never depends on the data. `slots` is for the tape, and is
        the number of them that `Slotted` contributions have.
        """
        clip, noise = check_positive("clip", clip), self.noise_of(name)
        if isinstance(noise, Skellam):
            multipliers, contribute = self._in_integers(name, contribute, clip, noise, out)
        else:
            multipliers = self._charge_and_draw(name, clip, noise, out)
        recording, order = _Recording(self._parties, out, self._units, slots), as_process(noise).norm_order
        if self.keeps_inputs:
            self.clipped_sums = torch.zeros_like(out)
        for block in self._units.blocks(limits):
            contributed = contribute(block)
            # A norm of a lower order is never smaller, so clipping in it is safe too.
            if getattr(contributed.contributions, "order", 2) > order:
                raise InvalidValueError("contributions", f"must have L{order} norms (order = {order}) for this noise")
            factors, sums = _add_clipped(contributed, block, clip, group_count, out)
            recording.add(block, sums, contributed, factors, group_count)
            if self.keeps_inputs:
                self.clipped_sums.index_add_(0, placed(block, out.device).lanes, sums)
        if self.keeps_inputs:
            self.unreplayed = out.clone()
        if self._canaries is None:
            return self._taped(name, clip, noise, multipliers, recording, out)
        planted = torch.zeros_like(out)
        for block in self._canaries.blocks(WHOLE):
            vectors = OneHots(placed(block, out.device).units - FIRST_CANARY, _CANARY_LENGTH * clip, out)
            _add_clipped(Contributed(vectors), block, clip, None, planted)
        return self._taped(name, clip, noise, multipliers, recording, out.add_(planted)).sub_(planted)

    def _in_integers(
        self, name: str, contribute: Callable[[Block], Contributed], clip: float, noise: Skellam, out: Tensor
    ) -> tuple[list[float], Callable[[Block], Contributed]]:
        """`_charge_and_draw` for whole numbers, with a `contribute` that clips and rounds."""
        if out.shape[1] % noise.dimension:
            raise OutsidePlanError(f"release {name!r} is planned for {noise.dimension:,} values, not {out.shape[1]:,}")
        multipliers = self._charge(name)
        lattice, whole = Lattice(noise, clip, multipliers), torch.empty(out.shape, dtype=torch.float64, device="cpu")
        self._stack.fill_with_noise(name, whole, lattice.deviations, noise)
        out.copy_(lattice.real(whole.numpy(), out))
        draws = [account.draw or 0 for account in self._accounts]
        return multipliers, lambda block: lattice.rounded(contribute(block), block, draws)

    def _add_claimed_noise(self, name: str, values: Tensor, sensitivity: float) -> Tensor:
        out = torch.empty_like(values, dtype=torch.promote_types(values.dtype, torch.float32)).contiguous()
        if isinstance(noise := self.noise_of(name), Skellam):
            raise OutsidePlanError(f"release {name!r} is planned in whole numbers, so its noise can't be claimed")
        multipliers = self._charge_and_draw(name, sensitivity, noise, out)
        recording = _Recording(self._parties, out)
        recording.sums = values.clone()
        return self._taped(name, sensitivity, noise, multipliers, recording, out.add_(values))

    def _charge_and_draw(self, name: str, clip: float, noise: Noise, out: Tensor) -> list[float]:
        multipliers = self._charge(name)
        self._stack.fill_with_noise(name, out, clip * np.array(multipliers), noise)
        return multipliers

    def _charge(self, name: str) -> list[float]:
        self._check_open()
        lanes = zip(self._parties, self._accounts, strict=True)
        multipliers = [party.ledger.charge(name, account) for party, account in lanes]
        self.was_used = True
        return multipliers

    def _taped(
        self, name: str, clip: float, noise: Noise, multipliers: list[float], recording: "_Recording", out: Tensor
    ) -> Tensor:
        units = self._units.split() if recording.tapes else []
        for lane, tape in recording.tapes.items():
            vectors = torch.cat(recording.vectors[lane]) if lane in recording.vectors else None
            account, values = self._accounts[lane], (units[lane], vectors, recording.sums[lane], out[lane].clone())
            entry = Entry(
                name,
                account.sample_rate,
                clip,
                multipliers[lane],
                *values,
                noise,
                account.draw,
                sampler=account.sampler,
                slots=recording.slots,
            )
            out[lane] = tape.enter(entry)
        return out

    def _check_open(self) -> None:
        if not self.is_open:
            raise OutsidePlanError("this sample's block has ended; draw a new sample")


def _add_clipped(
    contributed: Contributed, block: Block, clip: float, group_count: int | None, out: Tensor
) -> tuple[Tensor, Tensor]:
    """Add a block's clipped sums to its lanes of `out`. Return the clipping factors and the sums."""
    lanes, _, mask = placed(block, out.device)
    factors = contributed.factors(clip, mask)
    sums = contributed.sum(factors, group_count).detach()
    if sums.shape[1:] != out.shape[1:]:
        raise InvalidValueError("contributions", f"have size {sums.shape[1]}, not {out.shape[1]}")
    out.index_add_(0, lanes, sums)
    return factors, sums


class _Recording:
    """The inputs of one release, gathered block by block for the lanes that have a tape."""

    def __init__(self, parties: Sequence[Party], out: Tensor, sample: UnitLists | None = None, slots: int = 1) -> None:
        self.slots = slots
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
            self.sums.index_add_(0, placed(block, sums.device).lanes, sums)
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
            vectors = contributed.sum(factors * sent(torch.from_numpy(chosen), sums.device), groups).detach()
            for row in np.flatnonzero(chosen.any(1)).tolist():
                self.vectors[block.lanes[row]].append(vectors[row : row + 1].clone())
