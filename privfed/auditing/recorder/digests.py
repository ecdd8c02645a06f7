"""Short fingerprints of what a program holds, saves or sends."""

import sys
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_DEPTH = 8


def digest(value: Any) -> int:
    """A CRC-32 of everything in a nested value."""
    total = 0
    for _, leaf in leaves(value):
        total = zlib.crc32(content(leaf), total)
    return total


def content(leaf: Any) -> bytes:
    """The bytes that stand for one array or plain value."""
    return leaf.tobytes() if isinstance(leaf, np.ndarray) else leaf if isinstance(leaf, bytes) else repr(leaf).encode()


def leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The arrays, numbers and text in a value, each with its path. An object's attributes are saved with it."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        dense = value.detach().cpu() if value.layout == torch.strided else value.detach().cpu().to_dense()
        dense = dense.dequantize() if dense.is_quantized else dense
        yield name, (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
        parts: Any = vars(value).items()
    elif isinstance(value, np.ndarray | np.generic | bytes | str | int | float):
        yield name, value.tolist() if isinstance(value, np.ndarray) and value.dtype == object else value
        return
    elif isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple):
        parts = enumerate(value)
    elif hasattr(value, "tobytes"):
        parts = [("", value.tobytes())]
    else:
        is_module = torch and isinstance(value, torch.nn.Module)
        if is_module:
            parts = value.state_dict(keep_vars=True).items()
        else:
            parts = () if callable(value) else getattr(value, "__dict__", {}).items()
    for key, part in parts if depth < _DEPTH else ():
        yield from leaves(part, f"{name}.{key}".strip("."), depth + 1)
