"""From named arrays to a source: which holds the records, which the labels, and in what layout."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from privfed.data import limits
from privfed.data.options import Options
from privfed.data.source import Categories, Column, Images, Numbers, Source
from privfed.data.tables.columns import categories, missing_labels
from privfed.data.tables.text_column import TextColumn, find_name
from privfed.data.target import as_strata
from privfed.errors import InputError

_RECORD_NAMES = ("x", "images", "features", "data", "x_train", "train_images", "arr_0")
_LABEL_NAMES = ("y", "labels", "label", "target", "targets", "y_train", "train_labels", "arr_1")
_CHANNEL_COUNTS = (1, 2, 3, 4)
Arrays = Mapping[str, np.ndarray]


def from_arrays(name: str, arrays: Arrays, options: Options, is_held_out: bool = False) -> Source:
    """A test or public file need not say who holds its records."""
    roles = {
        key: own for key, own in options.roles().items() if key == "label_column" or own in arrays or not is_held_out
    }
    names = {"records": pick(name, arrays, "records", _RECORD_NAMES)}
    names |= {key: find_name(arrays, key, own) for key, own in roles.items()}
    if "label_column" not in names:
        names["label_column"] = pick(name, arrays, "labels", _LABEL_NAMES)
    # The others name the clients or a column of the records, which only the whole source can tell.
    by_case = {own.casefold(): own for own in arrays if own != names.get("client_column")}
    names |= {f"group {own}": by_case[own.casefold()] for own in options.group_columns if own.casefold() in by_case}
    parts = [read_alike(name, arrays, list(names.values()))]
    test_names = [own.replace("train", "test") for own in names.values()]
    if "train" in names["records"] and test_names[0] in arrays:
        if unpaired := [own for own in names.values() if own in test_names]:
            raise InputError(f"{name}: {unpaired[0]!r} needs a partner for the test set. Name them *_train and *_test")
        parts.append(read_alike(name, arrays, [find_name(arrays, "test array", own) for own in test_names]))
        if len({tuple((array.shape[1:], array.dtype.kind in "biuf") for array in part) for part in parts}) > 1:
            raise InputError(f"{name}: the arrays {[*names.values()]} and {test_names} must hold records of one shape")
    found = {key: own[0] if len(own) == 1 else np.concatenate(own) for key, *own in zip(names, *parts, strict=True)}
    records = found.pop("records")
    limits.check_values(name, len(records), records[0].size)
    features, label = _features(names["records"], records), names["label_column"].removesuffix("_train")
    is_test = np.arange(len(records)) >= len(parts[0][0]) if len(parts) == 2 else None
    target, notes = None, []
    if options.task == "regression":
        values = _numbers(names["label_column"], found["label_column"])
        if not (kept := ~np.isnan(values)).any():
            raise InputError(f"array {names['label_column']!r} of {name} holds no target. Give each record a number")
        if not kept.all():
            notes.append(f"{(~kept).sum()} record(s) of {name} without a target were left out.")
            features, found = _features(names["records"], records[kept]), {key: own[kept] for key, own in found.items()}
            is_test = None if is_test is None else is_test[kept]
        target = Numbers(label, values[kept])
    labels = as_strata(target) if target else replace(_names(names["label_column"], found["label_column"]), name=label)
    clients, persons = (_names(names[k], found[k]) if k in found else None for k in ("client_column", "person_column"))
    groups = tuple(_group(names[key], found[key]) for key in found if key.startswith("group "))
    return Source(name, features, labels, clients, is_test, notes=notes, persons=persons, target=target, groups=groups)


def pick(name: str, arrays: Arrays, role: str, usual: tuple[str, ...]) -> str:
    """The name of the array for a `role`, such as labels: the first of the `usual` names that is there, in any case."""
    by_lower_case = {own.lower(): own for own in arrays}
    for own in usual:
        if own in by_lower_case:
            return by_lower_case[own]
    raise InputError(f"{name} needs its {role} in an array named {usual[0]!r}; it has {list(arrays)[:20]}")


def read_alike(name: str, arrays: Arrays, names: list[str]) -> list[np.ndarray]:
    """The arrays with these `names`, which must each have one entry for each record."""
    found = [arrays[own] for own in names]
    if any(array.ndim == 0 or array.size == 0 for array in found) or len({len(array) for array in found}) > 1:
        shapes = ", ".join(f"{own!r} is {array.shape}" for own, array in zip(names, found, strict=True))
        raise InputError(f"{name}: each array needs one entry for each record, but {shapes}")
    return found


def as_images(name: str, records: np.ndarray) -> Images:
    """An array of three or four dimensions, with its channels first."""
    images = _features(name, records)
    assert isinstance(images, Images)
    return images


def _features(name: str, records: np.ndarray) -> Images | list[Column]:
    if records.dtype.kind not in "biuf" or records.ndim > 4:
        raise InputError(
            f"array {name!r} must hold numbers shaped (records, features), (records, height, width) or "
            f"(records, channels, height, width), but holds {records.dtype} shaped {records.shape}"
        )
    flat = records.reshape(len(records), -1)
    unusable = np.isinf(flat) if records.ndim <= 2 else ~np.isfinite(flat)
    if unusable.any():
        row = np.argmax(unusable.any(axis=1))
        raise InputError(
            f"array {name!r}, record {row}: {flat[row][unusable[row]][0]} is not a usable value. Replace it"
        )
    if records.ndim <= 2:
        limits.check(f"array {name!r}", flat.shape[1], limits.COLUMNS, "columns", "Give images their height and width")
        return [Numbers(f"{name}[{index}]", column) for index, column in enumerate(flat.T.astype(np.float64))]
    if records.ndim == 3:
        records = records[:, None]
    elif records.shape[1] not in _CHANNEL_COUNTS and records.shape[3] in _CHANNEL_COUNTS:
        records = records.transpose(0, 3, 1, 2)
    return Images(records)


def _numbers(name: str, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "biuf" or values.size != len(values):
        raise InputError(
            f"array {name!r} must hold one number for each record, but holds {values.dtype} shaped {values.shape}"
        )
    if np.isinf(values).any():
        raise InputError(f"array {name!r}, record {np.argmax(np.isinf(values))} is infinite. Write a number, or NaN")
    return values.ravel().astype(np.float64)


def _group(name: str, values: np.ndarray) -> Numbers | Categories:
    if values.dtype.kind in "iuf" and values.size == len(values):
        return Numbers(name, _numbers(name, values))
    return _names(name, values, may_be_missing=True)


def _names(name: str, values: np.ndarray, may_be_missing: bool = False) -> Categories:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.ndim != 1 or values.dtype.kind not in "biufUS":
        raise InputError(
            f"array {name!r} must hold one number, one name or one one-hot row for each record, "
            f"but holds {values.dtype} shaped {values.shape}"
        )
    column = TextColumn.of_array(name, values)
    result = categories(column, missing_labels(column))
    if (result.codes < 0).any() and not may_be_missing:
        raise InputError(f"array {name!r} has no value for record {np.argmax(result.codes < 0)}. Remove that record")
    return result
