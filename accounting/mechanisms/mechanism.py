"""The mechanism of one party, for use in any training code."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from numbers import Integral
from typing import Any, overload

import numpy as np
import torch
from torch import Tensor

from accounting.ledger import Ledger, OutsidePlanError, SampleAccount
from accounting.mechanisms.clipping import Contributed, Contributions, Vectors
from accounting.mechanisms.stack import MechanismStack, Party, StackedSample
from accounting.mechanisms.tape import Tape
from accounting.noise.processes import NoiseProcess, RandomisedResponse
from accounting.plan import Plan
from accounting.samplers import POISSON, Sampler
from accounting.streams import Streams
from accounting.validation import InvalidValueError, check_count


class Mechanism:
    """One party's source of DP releases: it samples, clips, sums and adds noise, and charges each to its ledger.

    The way to misuse it is to divide a release by the size of the sample or of the data: divide by a number that was
    fixed beforehand.

    Args:
        plan: All that it may release. Anything else raises `OutsidePlanError`.
        units: The number of records or clients, or their distinct ids.
        seed: Makes it a simulation. Without one, samples and noise come from the operating system's entropy.
        tape: Records each release, or replays recorded ones.

    >>> rows, mechanism = torch.ones(1000, 3), Mechanism(Plan.repeated("sum", sample_rate=0.1, steps=50), 1000)
    >>> with mechanism.sample(0.1) as sample:
    ...     mean = sample.release("sum", rows[sample.units], clip=2) / 100
    >>> mean.shape, mechanism.ledger.samples_used
    (torch.Size([3]), [1])
    """

    def __init__(
        self, plan: Plan, units: int | Sequence[int] | np.ndarray, *, seed: int | None = None, tape: Tape | None = None
    ) -> None:
        self._party = Party(plan, _unit_ids(units), Streams.from_seed(seed), tape)
        self._stack = MechanismStack([self._party])

    @property
    def ledger(self) -> Ledger:
        """What has been released so far. Its `spent(delta)` is the ε of that."""
        return self._party.ledger

    @contextmanager
    def sample(self, rate: float, sampler: Sampler | None = None) -> Iterator["Sample"]:
        """A sample of the units, for a `with` block. The releases made inside it are charged as one event.

        Args:
            rate: The sample rate of the stage that the releases belong to.
            sampler: That stage's sampler. It is needed only if the plan has several at this rate.
        """
        with self._stack.sample(rate, sampler) as stacked:
            yield Sample(stacked)

    def add_claimed_noise(self, name: str, values: Tensor, *, sensitivity: float) -> Tensor:
        """Noise for a sensitivity that nothing enforces, to reproduce a published recipe. Needs a claimed stage."""
        return self._stack.add_claimed_noise(name, values.reshape(1, -1), sensitivity).reshape(values.shape)

    def randomised_response(self, name: str, value: int, *, categories: int) -> int:
        """The party's one answer from range(categories), kept with odds e^ε against each other answer.

        It hides any change in the party's data. Its stage has rate 1, and ε = 1/noise_multiplier. A value outside
        the range counts as 0, since an error would reveal it.
        """
        categories = check_count("categories", categories, least=2)
        process = self.ledger.planned(name).process
        if not isinstance(process, RandomisedResponse):
            raise OutsidePlanError(f"release {name!r} is not planned with noise='randomised-response'")
        return process.answer(value, categories, self.ledger.charge(name, SampleAccount(1.0)), self._party.noise)

    def state_dict(self, *, secrets: bool = False) -> dict[str, Any]:
        """What a resumed mechanism needs, fit for JSON: counts and stream positions, and no secret unless asked.

        Args:
            secrets: Also save what correlated noise remembers, so that it goes on as if it had never stopped.
                Whoever reads that can take noise out of the releases, so guard it like the data.
        """
        states = self._party.noise_states if secrets else {}
        return {
            **({"secret_noise": {name: state.saved() for name, state in states.items()}} if states else {}),
            "format": 1,
            "plan": _as_json(self.ledger.plan),
            "samples_used": list(self.ledger.samples_used),
            "releases": dict(self.ledger.releases),
            "draws": self._party.draws,
            "noise_position": self._party.noise.position,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on where a mechanism with the same plan stopped, with its spending and without its noise."""
        if state.get("format") != 1 or state.get("plan") != _as_json(self.ledger.plan):
            raise InvalidValueError("state", "was not saved by a mechanism with this plan")
        if any(self.ledger.samples_used):  # before the noise's memory is touched
            raise InvalidValueError("state", "can only be loaded before the first release")
        for name, noise_state in self._party.noise_states.items():
            if (saved := state.get("secret_noise", {}).get(name)) is not None:
                noise_state.restore(saved)
            elif state["releases"].get(name):
                noise_state.resume(state["releases"][name])
                logging.getLogger(__name__).warning(
                    "The correlated noise of %r starts afresh, which costs accuracy and no privacy. "
                    "state_dict(secrets=True) would have kept it.",
                    name,
                )
        self.ledger.restore(state["samples_used"], state["releases"])
        self._party.draws = check_count("draws", state["draws"])
        self._party.noise.seek(check_count("noise_position", state["noise_position"]))


class Sample:
    """The units that one `Mechanism.sample` drew, from which releases can be made until its block ends."""

    def __init__(self, stacked: StackedSample) -> None:
        self._stacked = stacked

    @property
    def units(self) -> Tensor:
        """The sampled ids. Keep them secret, and their number too."""
        return torch.tensor(self._stacked.units.ids)

    @overload
    def release(
        self,
        name: str,
        contributions: Tensor | Contributions,
        *,
        clip: float,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
        group_count: int | None = None,
    ) -> Tensor: ...

    @overload
    def release(
        self,
        name: str,
        contributions: Sequence[Tensor],
        *,
        clip: float,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
        group_count: int | None = None,
    ) -> list[Tensor]: ...

    def release(
        self,
        name: str,
        contributions: Tensor | Contributions | Sequence[Tensor],
        *,
        clip: float,
        weights: Tensor | None = None,
        groups: Tensor | None = None,
        group_count: int | None = None,
    ) -> Tensor | list[Tensor]:
        """Σ wᵢ·clip_C(vᵢ) + N(0, z²C²I), with z from the plan; or with planned Laplace noise, clipped in L1.

        A tensor has one row for each of `units`. A list of such tensors is clipped as one vector a unit. With
        `groups`, the result has a leading axis of `group_count` sums, for the price of one.
        """
        count = len(self._stacked.units.ids)
        tensors = [contributions] if isinstance(contributions, Tensor) else contributions
        if isinstance(tensors, Sequence):
            order = self._stacked.process_of(name).norm_order
            vectors, shapes = _join(tensors, count, order), [tuple(tensor.shape[1:]) for tensor in tensors]
        else:
            vectors, shapes = tensors, [(-1,)]
        contributed = Contributed(vectors, _one_lane(weights), _one_lane(groups))
        nothing = contributed.sum(torch.zeros(1, count), group_count)
        noisy = self._stacked.release(
            name, lambda _: contributed, clip=clip, out=torch.empty_like(nothing), group_count=group_count
        )
        leading = () if group_count is None else (group_count,)
        flat = noisy.reshape(*leading, -1)
        parts = [flat] if len(shapes) == 1 else flat.split([math.prod(shape) for shape in shapes], dim=-1)
        results = [part.reshape((*leading, *shape)) for part, shape in zip(parts, shapes, strict=True)]
        return results if isinstance(contributions, Sequence) else results[0]


def _join(tensors: Sequence[Tensor], count: int, order: int) -> Contributions:
    if not tensors or any(tensor.shape[:1] != (count,) for tensor in tensors):
        found = [tuple(tensor.shape) for tensor in tensors]
        raise InvalidValueError("contributions", f"must have one row for each of the {count} sampled units: {found}")
    return Vectors(torch.cat([t.reshape(1, count, math.prod(t.shape[1:])) for t in tensors], dim=2), order)


def _one_lane(values: Tensor | None) -> Tensor | None:
    return None if values is None else torch.as_tensor(values)[None]


def _unit_ids(units: int | Sequence[int] | np.ndarray) -> np.ndarray:
    if isinstance(units, Integral):
        return np.arange(check_count("units", units))
    ids = np.asarray(units)
    if ids.ndim != 1 or (len(ids) and ids.dtype.kind not in "iu") or len(np.unique(ids)) < len(ids):
        raise InvalidValueError("units", "must be a count, or a list of distinct whole numbers")
    return ids.astype(np.int64)


def _as_json(value: Any) -> Any:
    """A plan in format 1, which leaves out the default sampler. A repr has the class, which the fields alone lack."""
    if isinstance(value, Sampler | NoiseProcess):
        return repr(value)
    if is_dataclass(value):
        items = {field.name: getattr(value, field.name) for field in fields(value)}
        return {name: _as_json(item) for name, item in items.items() if item != POISSON}
    if isinstance(value, tuple):
        return [_as_json(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value
