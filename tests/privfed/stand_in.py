"""A second device for machines without a GPU. It computes on the CPU, refuses what CUDA refuses, and counts."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from privfed.devices import Device, computing_on

ATEN, PLACE = torch.ops.aten, torch.device("meta")
COPIES = {ATEN._to_copy.default, ATEN.copy_.default}
INDEXING = {ATEN.index.Tensor, ATEN.index_put.default, ATEN.index_put_.default, ATEN._index_put_impl_.default}
READ_VALUES = {"_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "bincount", "is_nonzero"}


class Remote(torch.Tensor):
    """A tensor that says that it is on `PLACE`, and holds its values on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        made = cls._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=PLACE)
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("the stand-in device is used outside its block")

    def __repr__(self):
        return f"Remote({tuple(self.shape)})"


class Traffic(TorchDispatchMode):
    """It counts `operations` on the device, `waits` for it, and the `bytes` that cross."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        strays = [tensor for tensor in tensors if not isinstance(tensor, Remote) and tensor.dim()]
        starts_there = ends_there = any(isinstance(tensor, Remote) for tensor in tensors)
        if op is ATEN.copy_.default:
            ends_there = isinstance(args[0], Remote)
        elif kwargs.get("device") is not None:
            ends_there, kwargs["device"] = kwargs["device"] == PLACE, torch.device("cpu")
        if not (starts_there or ends_there):
            return op(*args, **kwargs)
        indexes_remote = (
            op in INDEXING and isinstance(args[0], Remote) and not any(s is a for s in strays for a in args[2:])
        )
        if starts_there and strays and not (op in COPIES or indexes_remote):
            raise RuntimeError(f"{op}: expected all tensors to be on the same device")
        crossing = strays if ends_there else tensors[-1:]
        has_mask = op in INDEXING and any(index is not None and index.dtype == torch.bool for index in args[1])
        waits = not ends_there or has_mask or op.overloadpacket.__name__ in READ_VALUES
        self.counts.update(
            operations=1, waits=waits, bytes=sum(part.numel() * part.element_size() for part in crossing)
        )
        held_args, held_kwargs = tree_map_only(Remote, lambda tensor: tensor.held, (args, kwargs))
        result = op(*held_args, **held_kwargs)
        if not ends_there:
            return result
        result = tree_map_only(torch.Tensor, Remote, result)
        return return_and_correct_aliasing(op, args, kwargs, result) if op._schema.is_mutable else result


class Literals(TorchFunctionMode):
    """Calls that never reach the dispatcher with their values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.tolist:
            return args[0].cpu().tolist()
        if function is torch.Tensor.new_tensor and isinstance(args[0], Remote):
            return torch.tensor(args[1], dtype=kwargs.get("dtype", args[0].dtype)).to(PLACE)
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") in (PLACE, "meta"):
            return function(*args, **kwargs | {"device": None}).to(PLACE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], Remote):
            args = (args[0], _with_tensors(args[1]), *(_as_remote(value, args[0]) for value in args[2:]))
        return function(*args, **kwargs)


def _with_tensors(index):
    if isinstance(index, tuple):
        return tuple(map(_with_tensors, index))
    return torch.as_tensor(index).to(PLACE) if isinstance(index, list) or getattr(index, "ndim", 0) else index


def _as_remote(value, like):
    return value if isinstance(value, torch.Tensor) else torch.full((), value, dtype=like.dtype, device=PLACE)


@contextmanager
def standing_in():
    """Inside the block, computing happens on the stand-in. It yields the `Device` and the counts."""
    device = Device("meta")
    # A tensor subclass can't view into inference mode, and Adam's fused step is refused by the device's name.
    plain_mode = patch.object(torch._C, "_InferenceMode", lambda mode: torch.set_grad_enabled(not mode))
    any_device = patch("torch.optim.adam._device_dtype_check_for_fused")
    with plain_mode, any_device, Traffic() as traffic, Literals(), computing_on(device):
        yield device, traffic.counts
