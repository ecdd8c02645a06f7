"""A private training step, on one model."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from attacks.audit.probe.declared import Declared
from attacks.audit.probe.models import ProbeModel, probe_model
from attacks.audit.probe.records import RecordMaker, flat, load, random_records, state_of
from attacks.audit.probe.subject import BAD_VALUES, Batch, Canary, Code, Session, Subject, Unit, slices

Factory = Callable[[nn.Module], Callable[[Tensor, Tensor], object]]


class Step(Subject):
    """Its output is the change in the model's parameters and buffers. `model` is the user's, or the name of ours."""

    unit_name = "record"
    least_size = 0

    def __init__(self, code: Code, model: ProbeModel | str, declared: Declared, seed: int) -> None:
        super().__init__(code, seed)
        self.model, self._records = _prepared(model, declared.clip, declared.order)
        self.tensors = slices({name: value.numel() for name, value in state_of(self.model.module).items()})
        self.canaries = self._records.main
        assert self.canaries[0].weights is not None
        self.offset = self.canaries[0].weights

    def ordinary(self, size: int) -> list[Unit]:
        labels = self.generator.integers(self.model.classes, size=size).tolist()
        return list(zip(random_records(self.model, size, self.generator), labels, strict=True))

    def special_canaries(self) -> list[Canary]:
        return self._records.special()

    def short_canary(self) -> Canary:
        return self._records.eased(0.1)

    def crowds(self, size: int) -> dict[str, tuple[list[Unit], list[Canary]]]:
        first, short = self.canaries[0], self.short_canary()
        long = replace(first, unit=short.opposite, opposite=short.unit, direction=-short.direction)
        x = short.unit[0]
        near = [
            x if self.model.vocabulary else x + own / 20 for own in random_records(self.model, size, self.generator)
        ]
        return {
            "with short gradients": (
                [(own, short.unit[1]) for own in near],
                [replace(long, weights=short.weights), short],
            ),
            "that are the same as it": ([first.unit] * size, [first]),
            "that oppose it": ([first.opposite] * size, [first]),
            "of another label": ([(own, first.opposite[1]) for own, _ in self.ordinary(size)], [first]),
        }

    def bad_units(self) -> dict[str, Unit]:
        x = self.canaries[0].unit[0]
        places = {"one feature": np.arange(x.size).reshape(x.shape) == 0, "every feature": True}
        return {
            f"{value:g} in {place}": (np.where(mask, value, x).astype(np.float32), 1)
            for value in (() if self.model.vocabulary else BAD_VALUES)
            for place, mask in places.items()
        }

    def resolution(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        sizes = np.abs(self.offset if weights is None else weights) + np.abs(outputs).max(0)
        return np.spacing(sizes.astype(np.float32)).astype(np.float64)

    def _start(self, function: Factory, weights: np.ndarray | None) -> Session:
        start = self.offset if weights is None else weights
        example = self.canaries[0].unit[0]
        with torch._C.DisableTorchFunction():
            module = copy.deepcopy(self.model.module)
            load(state_of(module), start)
        places = [(module.get_submodule(name.rpartition(".")[0]), name.rpartition(".")[2]) for name in self.tensors]
        step = function(module)
        if not callable(step):
            raise TypeError(f"the factory must return step(x, y), not {type(step).__name__}")

        def state() -> dict[str, Tensor]:
            """Looked up each time, since a step may put new tensors in the place of the old."""
            return {name: getattr(*place) for name, place in zip(self.tensors, places, strict=True)}

        def call(batch: Batch) -> np.ndarray:
            x = np.array([features for features, _ in batch], dtype=example.dtype).reshape(-1, *example.shape)
            with torch._C.DisableTorchFunction():
                load(state(), start)
                arguments = torch.from_numpy(x), torch.tensor([label for _, label in batch], dtype=torch.int64)
            return self._observed(lambda: step(*arguments), state, start)

        return call

    def _observed(
        self, step: Callable[[], object], state: Callable[[], dict[str, Tensor]], start: np.ndarray
    ) -> np.ndarray:
        step()
        with torch._C.DisableTorchFunction():
            return flat(state()) - start


class OptimiserInput(Step):
    """The same step, whose output is the gradient that it hands to one of torch's own optimisers.

    That undoes momentum and Adam where the noise itself can't be watched.
    """

    def __init__(self, step: Step) -> None:
        vars(self).update(vars(step))
        self.canaries = [replace(canary, direction=-canary.direction) for canary in step.canaries]
        self._is_blind, self._change = False, np.zeros(0)

    def special_canaries(self) -> list[Canary]:
        return [replace(canary, direction=-canary.direction) for canary in super().special_canaries()]

    def resolution(self, outputs: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return super().resolution(outputs, np.zeros(len(self.offset)))

    def is_all_that_counts(self, batches: list[Batch]) -> bool:
        """Whether the model's change follows from that gradient, and from neither data nor noise besides."""
        seen = [self.runs(batch, 1).any() for batch in batches]
        self._is_blind, changes = True, []
        try:
            for batch in batches:
                self.outputs([batch, batch])
                changes.append(self._change)
        finally:
            self._is_blind = False
        return all(seen) and all(np.array_equal(change, changes[0]) for change in changes)

    def _observed(
        self, step: Callable[[], object], state: Callable[[], dict[str, Tensor]], start: np.ndarray
    ) -> np.ndarray:
        seen = np.zeros(len(start))

        def look(optimiser: torch.optim.Optimizer, *_: object) -> None:
            if not type(optimiser).__module__.startswith("torch.optim"):
                return
            held = {id(parameter) for group in optimiser.param_groups for parameter in group["params"]}
            for name, value in state().items():
                if id(value) in held and value.grad is not None:
                    seen[self.tensors[name]] = flat({name: value.grad.to_dense()})
                    if self._is_blind:
                        value.grad = torch.full_like(value, 0.01)

        with register_optimizer_step_pre_hook(look):
            self._change = super()._observed(step, state, start)
        return seen


def _prepared(model: ProbeModel | str, clip: float, order: int) -> tuple[ProbeModel, RecordMaker]:
    return _ours(model, clip, order) if isinstance(model, str) else (model, RecordMaker(model, clip, order))


@lru_cache(maxsize=32)
def _ours(name: str, clip: float, order: int) -> tuple[ProbeModel, RecordMaker]:
    model = probe_model(name, clip)
    return model, RecordMaker(model, clip, order)
