"""Record-level DP whose noise is added once for all clients: in shares under a secure sum, or by the server."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NoReturn

import numpy as np
import torch
from torch import Tensor

from accounting import OutsidePlanError, Plan
from accounting.shares import Share
from privfed.engine.batches import RecordGradients, RecordSample
from privfed.engine.messages import Payload
from privfed.engine.privacy import RecordPrivacy, Trust, Upload, exact_mean
from privfed.engine.schedule import GRADIENT, ClientSums, LocalSGD, RecordSums, Schedule, cohort_size
from privfed.engine.stack import Lanes
from privfed.errors import InputError, UnsupportedError

_SEVERAL_STEPS = (
    "a client's second step would start from weights that the pooled noise does not protect, and its other records "
    "could then amplify the first"
)
_OWN_RELEASES = "its clients work on their own releases, before any sum could hide them"
_ONLY_THE_STEP = "with pooled noise, only the untouched result of cohort.update or cohort.mean_gradient may be sent"


@dataclass
class _Step:
    """A step that waits for its sum, which will give `mean`. Only the tensor `sent` may stand for it."""

    lanes: np.ndarray
    mean: Tensor
    is_abandoned: np.ndarray
    sent: Tensor | None = None
    version: int = 0


@dataclass(frozen=True)
class SharedRecordPrivacy(RecordPrivacy):
    """Each client adds a share of the noise to one step of DP-SGD, and a secure sum hides all but the total.

    That total is central DP-SGD. The server gets it from the mechanisms, whatever a client does with its own share.
    """

    trust: ClassVar[Trust | None] = "aggregation"
    is_usual = False
    pools_steps = True
    covers = ("releases", "global-model")
    covers_with_personal_models = ("releases",)

    colluders: int = 1
    dropouts: int = 0

    def plans(self, schedule: Schedule, clients: int, epsilon: float, delta: float) -> list[Plan]:
        """All clients must have one plan, since each relies on the others' shares."""
        work = [own for own in schedule.each_round if not isinstance(own, ClientSums)]
        step = work[0].sums if work and isinstance(work[0], LocalSGD) else next(iter(work), None)
        has_others = len(work) > 1 or any(not isinstance(own, ClientSums) for own in schedule.besides)
        if has_others or not isinstance(step, RecordSums) or step.name != GRADIENT or step.claimed:
            raise UnsupportedError(_OWN_RELEASES)
        if step.times != 1 and isinstance(work[0], LocalSGD) and work[0].epochs:
            raise UnsupportedError(f"local_epochs makes several steps, and {_SEVERAL_STEPS}. Raise rounds instead")
        if step.times != 1 and isinstance(work[0], LocalSGD):
            raise InputError(f"local_steps must be 1 with {self.form}: {_SEVERAL_STEPS}. Raise rounds instead")
        if step.times != 1:
            raise UnsupportedError(_OWN_RELEASES)
        if len(rates := np.unique(step.sample_rates)) > 1:
            raise InputError(f"batch_size: {self.form} needs one rate for all clients. Set sample_rate instead")
        share = Share(cohort_size(clients, schedule.participation), self.colluders, self.dropouts)
        return [Plan.repeated(GRADIENT, sample_rate=rates.item(), steps=schedule.turns(clients), noise=share)] * clients

    def noise_factor(self, clients: int, participation: float, rounds: int) -> float:
        return 1 / math.sqrt(max(1, cohort_size(clients, participation) - self.colluders - self.dropouts))

    def mechanisms(self, lanes: Lanes) -> NoReturn:
        raise OutsidePlanError(_ONLY_THE_STEP)

    def sample_for(self, lanes: Lanes, name: str, schedule: Callable[[], Schedule]) -> NoReturn:
        raise OutsidePlanError(_ONLY_THE_STEP)

    def allow_exact_sums(self) -> None:
        raise OutsidePlanError(f"{_ONLY_THE_STEP}, and by cohort.aggregate")

    def allow_single_messages(self) -> None:
        self.allow_exact_sums()

    def sum_gradients(
        self, lanes: Lanes, gradients: RecordGradients, name: str, rates: np.ndarray, clip: float, out: Tensor
    ) -> np.ndarray:
        """A replay holds the sum fixed, and leaves each client the share that its own data gives."""
        stack, divisors = lanes.stack, gradients.public_divisors(rates * lanes.sizes)
        if stack.unsummed is not None:
            raise OutsidePlanError(f"each step must be summed before the next: {_SEVERAL_STEPS}")
        with lanes.mechanisms.sample(rates) as sample:
            sample.keeps_inputs = True
            RecordSample(stack, gradients.network, sample).sum_into(out, name, gradients, clip)
            share = sample.process_of(name)
        assert isinstance(share, Share)
        is_abandoned = lanes.turnout < share.quorum
        mean = exact_mean(lanes, out / stack.tensor(divisors, out.dtype)[:, None], by_size=True)
        stack.unsummed = _Step(lanes.numbers, mean, is_abandoned)
        out.copy_(self._held(sample.clipped_sums, sample.unreplayed))
        return divisors

    def note_step(self, lanes: Lanes, result: Tensor, scale: float, offset: Callable[[], Tensor] | None) -> None:
        step = lanes.stack.unsummed
        assert isinstance(step, _Step)
        mean = step.mean if offset is None else step.mean + exact_mean(lanes, offset(), by_size=True)
        lanes.stack.unsummed = replace(step, mean=scale * mean, sent=result, version=result._version)

    def aggregate(
        self, lanes: Lanes, name: str, payload: Payload, clip: float, by_size: bool, upload: Upload
    ) -> Tensor:
        """Every record weighs the same. With too few clients nothing is sent, and the mean is zero."""
        step, lanes.stack.unsummed = lanes.stack.unsummed, None
        is_step = isinstance(step, _Step) and payload.values is step.sent and payload.values._version == step.version
        if not (is_step and isinstance(step, _Step) and np.array_equal(step.lanes, lanes.numbers)):
            raise OutsidePlanError(f"message {name!r} is refused: {_ONLY_THE_STEP}")
        if step.is_abandoned.any():
            return torch.zeros_like(step.mean)
        upload(lanes, name, payload)
        return step.mean

    def _held(self, clipped_sums: Tensor, noisy_sums: Tensor) -> Tensor:
        """What the clients hold and send."""
        return noisy_sums


@dataclass(frozen=True)
class ServerRecordPrivacy(SharedRecordPrivacy):
    """Clients send their clipped sums to a trusted server, which adds the noise.

    It draws that noise as one share for each client, so that every client keeps its own ledger.
    """

    trust = "server"
    noise_added_by = "the server"
    trusted = ("server",)

    colluders: int = 0

    def _held(self, clipped_sums: Tensor, noisy_sums: Tensor) -> Tensor:
        return clipped_sums
