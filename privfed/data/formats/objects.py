"""Data that a Python program hands over: arrays, data frames and torch data sets."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from privfed.data import limits
from privfed.data.formats.frames import is_frame, read_frame
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError

PAIRED_LABELS = "(label)"


def read_object(name: str, value: Any) -> list[TextColumn] | Mapping[str, np.ndarray]:
    """Read data in memory as a table's columns or as named arrays. Errors call it `name`."""
    if is_frame(value):
        return read_frame(name, value)
    if isinstance(value, Mapping):
        arrays = {str(key): own for key, own in value.items() if hasattr(own, "shape") or isinstance(own, list)}
        return {key: as_array(key, own) for key, own in arrays.items()}
    if isinstance(value, tuple) and len(value) == 2:
        records, labels = value[0], as_array("y", value[1])
        if not is_frame(records):
            return {"x": as_array("x", records), "y": labels}
        if labels.size != len(records):
            raise InputError(f"{name}: there are {len(records)} rows and {labels.size} labels. Give one for each row")
        return [*read_frame(name, records), TextColumn.of_array(PAIRED_LABELS, labels.ravel())]
    from torch.utils import data

    if isinstance(value, data.DataLoader):
        raise InputError(f"{name}: a DataLoader may leave out or repeat records. Give its .dataset")
    if isinstance(value, data.IterableDataset):
        return _stacked(name, value)
    if isinstance(value, data.Dataset) or (isinstance(value, list) and value and isinstance(value[0], tuple)):
        indexed: Any = value
        return _stacked(name, (indexed[index] for index in range(len(indexed))))
    raise InputError(
        f"{name} must be a name, a path, a data frame, a pair (records, labels) or a torch data set, "
        f"not {type(value).__name__}"
    )


def _stacked(name: str, items: Iterable[Any]) -> dict[str, np.ndarray]:
    records: list[np.ndarray] = []
    labels = []
    for index, item in enumerate(items):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise InputError(f"{name}: item {index} is not a pair (record, label). Wrap the data set so that it is")
        records.append(as_array("x", item[0]))
        labels.append(as_array("y", item[1]))
        if records[-1].shape != records[0].shape:
            raise InputError(f"{name}: item {index} is shaped {records[-1].shape}, and item 0 {records[0].shape}")
        limits.check_values(name, len(records), records[0].size)
    return {"x": np.array(records), "y": as_array("y", labels)}


def as_array(name: str, value: Any) -> np.ndarray:
    """A tensor, a sparse matrix or a list as an array of numbers or of text."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    if hasattr(value, "toarray"):
        limits.check_values(f"array {name!r}", *value.shape)
        value = value.toarray()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"array {name!r} has entries of different shapes. Give every record the same") from error
    if array.dtype != object:
        return array
    try:
        return array.astype(np.float64)
    except (TypeError, ValueError):
        return np.where(np.equal(array, np.array(None)), "", array).astype(str)
