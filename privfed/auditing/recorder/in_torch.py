"""What the recorder sees of torch: noise, the use of batches, coins, the weights, and saved files."""

import functools
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from .additions import ProgramWatcher
from .digests import digest
from .loaders import Loaders
from .places import caller, place
from .randomness import Randomness
from .samples import LEAST_ROWS, Samples
from .session import Session
from .torch_private import has_backward_entry, unwrapped, without_modes
from .watching import releases

if TYPE_CHECKING:
    from attacks.audit.watcher import in_torch
else:
    in_torch = import_module(".watcher.in_torch", __package__)

_NO_USE = {"__get__", "size", "dim", "numel", "__len__", "is_floating_point", "pin_memory", "__hash__"}
_SAME_BATCH = {"to", "cpu", "float", "double", "long", "contiguous"}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}
_OTHER_DRAWS = {"rand_like", "uniform_", "exponential_", "cauchy_", "log_normal_", "poisson", "randint_like"}
_COMPARISONS = {"lt": True, "le": True, "__lt__": True, "__le__": True}
_COMPARISONS |= {"gt": False, "ge": False, "__gt__": False, "__ge__": False}
_QUOTIENTS = {"div", "div_", "__truediv__", "__itruediv__"}
_UNIFORM = "uniform"


class ProgramMode(in_torch.NoiseMode):
    """The torch function mode through which the recorder sees a program's noise, draws and use of batches."""

    def __init__(self, session: Session, watcher: ProgramWatcher, samples: Samples) -> None:
        super().__init__(watcher)
        self._session, self._program_watcher, self._samples = session, watcher, samples
        self.notes = in_torch.Notes()
        """On a batch's tensors, its fetch, pass and size. On uniform draws, that they may become coins."""
        self._step_size: int | None = None
        self._handlers: dict[str, Callable[..., Any]] = {
            **dict.fromkeys(_DROPOUTS, self._dropout),
            **dict.fromkeys(("scaled_dot_product_attention", "multi_head_attention_forward"), self._attention),
            **dict.fromkeys(_OTHER_DRAWS | {"rand", "bernoulli", "bernoulli_", "randperm", "randint"}, self._draw),
            **dict.fromkeys(("backward", "grad"), self._backward),
        }

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if releases.active() is None:
            return function(*arguments, **options)
        name, note = getattr(function, "__name__", ""), None
        if name in _NO_USE:
            return function(*arguments, **options)
        for argument in arguments[:2]:
            note = note or self.notes.get(unwrapped(argument))
        if note == _UNIFORM:
            return self._after_uniform(name, function, arguments, options)
        if note and name not in _SAME_BATCH:
            self._session.use(*note)
            self._step_size = note[2]
        if handler := self._handlers.get(name):
            return handler(name, function, arguments, options)
        if name in _QUOTIENTS and type(arguments[1]) is int and arguments[1] == self._step_size:
            self._note_divisor(arguments[0])
        result = super().__torch_function__(function, types, arguments, options)
        if note and name in _SAME_BATCH:
            self.notes.set(result, note)
        return result

    def _note_divisor(self, dividend: Tensor) -> None:
        if dividend.numel() > 1 and self._session.is_taping:
            self._session.once("divisor", place=place(), size=self._step_size)

    def _backward(self, name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        self._session.backward()
        return function(*arguments, **options)

    def _dropout(self, name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        """A model's dropout is turned off, as its masks would shift with a canary. Sensitivity must hold for any."""
        tensor = arguments[0] if arguments else options["input"]
        is_in_layer = "torch/nn/modules" in caller(("torch/overrides", "torch/nn/functional")).f_code.co_filename
        if is_in_layer or tensor.requires_grad or not in_torch.is_plain(tensor):
            return tensor
        return function(*arguments, **options)

    def _attention(self, name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        position = 4 if name == "scaled_dot_product_attention" else 10
        if len(arguments) > position:
            return function(*arguments[:position], 0.0, *arguments[position + 1 :], **options)
        return function(*arguments, **{**options, "dropout_p": 0.0})

    def _draw(self, name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        if options.get("generator") is not None:
            self._watcher.align(options["generator"])
        is_coins = name == "bernoulli" and arguments and in_torch.is_plain(arguments[0]) and arguments[0].dim() == 1
        rates = arguments[0].unique() if is_coins and len(arguments) == 1 else []
        result = function(*arguments, **options)
        if not in_torch.is_plain(result) or result.dtype == torch.bfloat16:
            return result
        values, is_row = in_torch.values_of(result), result.dim() == 1 and len(result) >= LEAST_ROWS
        if name == "randperm":
            self._samples.enter("shuffle", len(result), None)
        elif name == "randint":
            self._samples.note_integers(values, arguments)
        elif name == "rand" and is_row and len(result) != self._session.live_size:
            self.notes.set(result, _UNIFORM)
        elif is_row and len(rates) == 1:
            self._samples.coins(values, float(rates[0]))
        else:
            self._program_watcher.note_draw(values)
        return result

    def _after_uniform(self, name: str, function: Any, arguments: Any, options: dict[str, Any]) -> Any:
        result, uniform = function(*arguments, **options), arguments[0]
        if self.notes.get(uniform) != _UNIFORM:
            return result
        self.notes.set(uniform, None)
        if name in _COMPARISONS and torch.as_tensor(arguments[1]).numel() == 1:
            limit = float(arguments[1])
            self._samples.coins(in_torch.values_of(result), limit if _COMPARISONS[name] else 1 - limit)
        elif name in _SAME_BATCH:
            self.notes.set(result, _UNIFORM)
        else:
            self._program_watcher.note_draw(in_torch.values_of(uniform))
        return result


class _Weights:
    """Fingerprints the model as it is first called after a release. With the noisy values pinned, it can't differ."""

    def __init__(self, session: Session) -> None:
        self._session, self._hook, self._module = session, None, 0

    def expect(self) -> None:
        if self._hook is None and self._session.step and self._session.step.is_direct:
            register: Any = torch.nn.modules.module.register_module_forward_pre_hook
            self._hook = register(functools.partial(self._look, self._session.counts["step"], self._session.node))

    def _look(self, step: int, node: int | None, module: torch.nn.Module, _: Any) -> None:
        assert self._hook is not None
        self._hook.remove()
        self._hook, is_same = None, id(module) == self._module
        self._module = id(module)
        with without_modes():
            weights = {name: value.data for name, value in module.named_parameters() if in_torch.is_plain(value)}
            if node == self._session.node and (is_same or step == 0):
                found = {name: (digest(value), value.numel()) for name, value in weights.items()}
                self._session.enter("weights", step=step, digests=found)


def watch_torch(session: Session, watcher: ProgramWatcher, randomness: Randomness, samples: Samples) -> None:
    """From here to the end of the process."""
    randomness.watch_torch(torch)
    session.keep(in_torch.intercepting_torch())
    mode = ProgramMode(session, watcher, samples)
    session.keep(mode)
    Loaders(session, randomness, mode.notes.set)
    if not session.plan.is_client_level:
        watcher.after_release = _Weights(session).expect
    if not has_backward_entry():
        session.once("blind", what="noise that is added inside the backward pass")
    from torch.optim.optimizer import register_optimizer_step_post_hook

    register_optimizer_step_post_hook(lambda optimiser, *_: session.optimised(optimiser))
