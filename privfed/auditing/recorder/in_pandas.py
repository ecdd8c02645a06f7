"""Noise that is added to a data frame, which would strip the watcher's array of its tag."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .hooks import around
from .watching import in_numpy


def watch_pandas(pandas: Any) -> None:
    """Wrap addition and subtraction of frames and series, so that noise added to one is seen."""
    for kind in (pandas.DataFrame, pandas.Series):
        for name in ("add", "sub"):
            around(kind, f"__{name}__", partial(_summed, getattr(operator, name)))
        around(kind, "__radd__", partial(_summed, operator.add))


def _summed(operation: Callable[[Any, Any], Any], original: Callable[..., Any], table: Any, other: Any) -> Any:
    if not (in_numpy.tag_of(other) or isinstance(other, in_numpy.NoiseNumber)):
        return original(table, other)
    values = np.asarray(operation(table.to_numpy(dtype=float), other))
    labels = {"columns": table.columns} if table.ndim == 2 else {"name": table.name}
    return type(table)(values, index=table.index, **labels)
