"""Records, with weights to go with them, whose gradients are long where a fault might be."""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from attacks.audit.probe.models import DENSE, OWN, ProbeModel
from attacks.audit.probe.subject import LADDER, Canary, slices

_FACTORS = (0.0, 0.1, 1.0, 10.0)
_UNLIKELY, _MOST_LABELS, _MOST_TENSORS = -12.0, 16, 32


@dataclass(frozen=True, eq=False)
class _Record:
    """`factors` scale the model's tensors. The label and its `rival` tie, so that they give opposite gradients."""

    x: np.ndarray
    factors: np.ndarray
    label: int = 0
    rival: int = 1


class RecordMaker:
    """Makes canaries for one model, from plain autograd on a copy of it."""

    def __init__(self, model: ProbeModel, clip: float, order: int) -> None:
        self._model, self._clip, self._order = model, clip, order
        self._module = copy.deepcopy(model.module).eval()
        self._state = state_of(self._module)
        self._parts = slices({name: value.numel() for name, value in self._state.items()})
        self._trained = {name: value for name, value in self._state.items() if value.requires_grad}
        self._initial, self._generator = flat(self._state), np.random.default_rng(0)
        last = next(reversed(self._trained.values()))
        self._bias = last if last.shape == (model.classes,) else None
        self._plain = _Record(random_records(model, 1, self._generator)[0], np.ones(len(self._trained)))
        self._special: list[Canary] = []
        self.main = [self._canary(*self._enlarged(self._plain, value)) for value in (1, 1e2, 1e4)]

    def special(self) -> list[Canary]:
        if not self._special:
            ladder = LADDER if self._model.name in (DENSE, OWN) else ()
            self._special = [*self._by_label(), *self._by_tensor(), *(self.eased(length) for length in ladder)]
        return self._special

    def eased(self, length: float) -> Canary:
        return self._canary(f"a record whose gradient is {length:g} clip norms", self._plain, length)

    def _enlarged(self, record: _Record, value: float) -> tuple[str, _Record]:
        x = record.x.copy()
        if self._model.name == DENSE:
            x[0] = value = value * (max(1, self._clip) if value > 1 else 1)
            return f"a record with {value:g} in one feature", replace(record, x=x)
        if value == 1:
            return "a record with a long gradient", record
        if self._model.vocabulary:
            return "a record that repeats one token", replace(record, x=np.full_like(x, x.max() if value > 1e3 else 0))
        return f"a record with features of about {value**0.5:g}", replace(record, x=x * np.float32(value**0.5))

    def _by_label(self) -> list[Canary]:
        classes, canaries = self._model.classes, []
        for label in np.unique(np.linspace(0, classes - 1, _MOST_LABELS).round()).astype(int).tolist():
            record = replace(self._plain, label=label, rival=(label + 1) % classes)
            canaries.append(self._canary(f"a record with label {label}", record))
        return canaries

    def _by_tensor(self) -> list[Canary]:
        """Each tensor's share of the clipped gradient is raised by a random climb over rescalings of the model."""
        names = list(self._trained)
        best, shares = [self._plain] * len(names), np.zeros(len(names))
        for trial in range(int(np.clip(2e7 / len(self._initial), 30, 40 * min(len(names), 12)))):
            record = self._varied(best[trial % len(names)]) if trial else self._plain
            gradient = np.nan_to_num(self._gradient(record)[0], posinf=0, neginf=0)
            lengths = np.array([np.linalg.norm(gradient[self._parts[name]], self._order) for name in names])
            found = lengths / max(float(np.linalg.norm(lengths, self._order)), 3 * self._clip)
            for index in np.flatnonzero(found > 1.002 * shares):
                best[index], shares[index] = record, found[index]
        canaries = []
        for index in np.unique(np.linspace(0, len(names) - 1, _MOST_TENSORS).round()).astype(int):
            name = f"a record whose gradient lies mostly in {names[index]!r}"
            canaries += [self._canary(name, best[index]), self._canary(f"{name} and is 2 clip norms", best[index], 2)]
        return canaries

    def _varied(self, record: _Record) -> _Record:
        x, factors, generator = record.x, record.factors.copy(), self._generator
        if generator.random() < 0.25:
            x = random_records(self._model, 1, generator)[0]
            x = np.full_like(x, x.flat[-1]) if generator.random() < 0.5 else x
            x = x if self._model.vocabulary else x * np.float32(generator.choice([*_FACTORS, 100]))
        else:
            start = generator.integers(len(factors))
            factors[start : start + generator.integers(1, 3)] = generator.choice(_FACTORS)
        return replace(record, x=x, factors=factors)

    def _canary(self, name: str, record: _Record, length: float | None = None) -> Canary:
        gradient, weights = self._gradient(record)
        wanted = np.inf if length is None else length * self._clip / (np.linalg.norm(gradient, self._order) + 1e-30)
        if wanted < 1.9:
            # The gradient is in proportion to the rival's probability.
            gradient, weights = self._gradient(record, max(wanted / 2, 1e-4))
        return Canary(name, (record.x, record.label), (record.x, record.rival), -np.nan_to_num(gradient), weights)

    def _gradient(self, record: _Record, rival_chance: float = 0.5) -> tuple[np.ndarray, np.ndarray]:
        """The record's gradient, and the weights at which it was taken, before a forward pass could change them."""
        x = torch.from_numpy(record.x[None])
        with torch.no_grad():
            load(self._state, self._initial)
            for value, factor in zip(self._trained.values(), record.factors, strict=True):
                value.mul_(float(factor))
        weights = flat(self._state)
        with torch.enable_grad():
            if self._bias is not None:
                self._tie(x, record, rival_chance)
                weights[self._parts[next(reversed(self._trained))]] = self._bias.detach().numpy()
            loss = nn.functional.cross_entropy(self._module(x), torch.tensor([record.label]))
            found = torch.autograd.grad(loss, list(self._trained.values()), materialize_grads=True)
        gradient = np.zeros(len(self._initial))
        for name, part in zip(self._trained, found, strict=True):
            gradient[self._parts[name]] = part.to_dense().numpy().ravel()
        return gradient, weights

    def _tie(self, x: Tensor, record: _Record, rival_chance: float) -> None:
        """Set the last bias so that only the label and its rival are likely."""
        assert self._bias is not None
        logits = self._module(x)[0]
        gain = torch.autograd.grad(logits[0] - logits[1], self._bias, materialize_grads=True)[0][0]
        wanted = torch.full_like(logits, _UNLIKELY + float(np.log(rival_chance)))
        wanted[record.label], wanted[record.rival] = float(np.log1p(-rival_chance)), float(np.log(rival_chance))
        shift = ((wanted - logits) / gain).detach()
        if shift.isfinite().all():
            self._bias.data.add_(shift - shift.mean())


def random_records(model: ProbeModel, size: int, generator: np.random.Generator) -> np.ndarray:
    if model.vocabulary:
        return generator.integers(model.vocabulary, size=(size, *model.shape))
    x = generator.standard_normal((size, *model.shape), dtype=np.float32)
    if model.name == DENSE:
        x[:, 0] = 0
    return x


def state_of(module: nn.Module) -> dict[str, Tensor]:
    """All that leaves with a model: its parameters, and buffers such as running statistics."""
    named = [*module.named_parameters(), *module.named_buffers()]
    return {name: value for name, value in named if value.is_floating_point() and value.numel()}


def flat(state: dict[str, Tensor]) -> np.ndarray:
    return np.concatenate([value.double().numpy(force=True).ravel() for value in state.values()])


def load(state: dict[str, Tensor], weights: np.ndarray) -> None:
    parts = torch.from_numpy(weights).split([value.numel() for value in state.values()])
    for value, part in zip(state.values(), parts, strict=True):
        value.data.copy_(part.view(value.shape))
