"""Faults in a user's model, reported as the model's and with its line."""

import linecache
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from privfed.errors import InputError, ModelError

_OUR_PACKAGES = ("privfed", "attacks", "accounting", "torch", "__main__")
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts"))
_LONGEST_CAUSE = 300


@contextmanager
def blamed_on_model(subject: str = "it") -> Iterator[None]:
    """Turn an exception or `sys.exit` inside the block into a `ModelError`. A lack of memory is not the model's."""
    try:
        yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        cause = " ".join(str(error).split())[:_LONGEST_CAUSE]
        what = f"called sys.exit({cause})" if isinstance(error, SystemExit) else f"raised {type(error).__name__}"
        place = users_line(error)
        detail = "" if isinstance(error, SystemExit) or not cause else f": {cause}"
        raise ModelError(f"model: {subject} {what}{place}{detail}") from error


def users_line(error: BaseException) -> str:
    """Where in a user's own file an error arose, as the end of a sentence, or nothing."""
    return _place(reversed(list(traceback.walk_tb(error.__traceback__))))


def first_fault(module: nn.Module, x: Tensor) -> str | None:
    """NaN or infinity, with the line that first made it, if the outputs for `x` hold any."""
    with torch.no_grad(), _FirstFaults() as faults:
        outputs = module(x)
    kind = "NaN" if outputs.isnan().any() else "infinity"
    return None if outputs.isfinite().all() else kind + faults.places.get(kind, "")


def check_finite(module: nn.Module, x: Tensor, loss: Callable[[Tensor], Tensor] | None = None) -> None:
    """Raise a `ModelError` if the outputs for `x` are not finite, or the gradients of `loss(outputs)`.

    It names the line that first made such a value.
    """
    with torch.set_grad_enabled(loss is not None), _FirstFaults() as faults:
        outputs = module(x)
    if not outputs.isfinite().all():
        kind = "NaN" if outputs.isnan().any() else "infinity"
        place = faults.places.get(kind, "")
        raise ModelError(
            f"model: it gives {kind}{place}. Inputs are standardised, so they can be zero or negative, "
            "and so can a layer's outputs"
        )
    if loss is None:
        return
    if not outputs.requires_grad:
        raise ModelError("model: its output has no gradient in its parameters. Return logits, with no detach or argmax")
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    with blamed_on_model("its backward pass"):
        gradients = torch.autograd.grad(loss(outputs), parameters, materialize_grads=True)
    if not all(gradient.to_dense().isfinite().all() for gradient in gradients):
        raise ModelError(
            f"model: its gradient is not finite{faults.places.get('gradient', '')}. "
            "Add a small constant under a root, a logarithm or a division"
        )


class _FirstFaults(TorchFunctionMode):
    """Notes the places that first give NaN, infinity, and a gradient that is not finite."""

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, str] = {}

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if not isinstance(result, Tensor) or not result.is_floating_point() or result.is_sparse:
            return result
        place = _place(traceback.walk_stack(sys._getframe()))
        for kind, found in (("NaN", result.isnan()), ("infinity", result.isinf())):
            if found.any():
                self.places.setdefault(kind, place)

        def note(gradients: Iterable[Tensor | None], _: object) -> None:
            if not all(gradient is None or gradient.to_dense().isfinite().all() for gradient in gradients):
                self.places.setdefault("gradient", place)

        if result.grad_fn is not None:
            result.grad_fn.register_hook(note)
        return result


def _place(frames: Iterable[tuple[FrameType, int]]) -> str:
    """The user's innermost line among frames that run outwards, or failing that the innermost layer."""
    layer = ""
    for frame, line in frames:
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in _OUR_PACKAGES and not file.startswith((*_LIBRARIES, "<")):
            return f" at {Path(file).name}:{line}, `{linecache.getline(file, line).strip()}`"
        owner = frame.f_locals.get("self")
        if isinstance(owner, nn.Module) and package == "privfed":
            break  # what lies further out called the model, and is no part of it
        if isinstance(owner, nn.Module):
            layer = layer or f" in a {type(owner).__name__} layer"
    return layer
