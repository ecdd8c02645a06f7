"""A user's NumPy archive of records and labels. Nothing in it is ever unpickled."""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from privfed.data.columns import MISSING_LABEL, categories
from privfed.data.delimited import TextColumn
from privfed.data.source import Categories, Images, Numbers, Source, read_bytes
from privfed.errors import InputError, unknown

_RECORD_NAMES = ("x", "images", "features", "data", "x_train", "train_images", "arr_0")
_LABEL_NAMES = ("y", "labels", "label", "target", "targets", "y_train", "train_labels", "arr_1")
_CHANNEL_COUNTS = (1, 2, 3, 4)


def read_npz(path: Path, label_column: str | None = None, client_column: str | None = None) -> Source:
    archive = Archive(path)
    records_name = archive.pick("records", _RECORD_NAMES)
    labels_name = archive.named("label_column", label_column) if label_column else archive.pick("labels", _LABEL_NAMES)
    clients_name = archive.named("client_column", client_column) if client_column else None
    names = [records_name, labels_name, *([clients_name] if clients_name else [])]
    parts = [archive.read(names)]
    test_names = [name.replace("train", "test") for name in names]
    if "train" in records_name and test_names[0] in archive.names:
        parts.append(archive.read([archive.named("test array", name) for name in test_names]))
        if [array.shape[1:] for array in parts[0]] != [array.shape[1:] for array in parts[1]]:
            raise InputError(f"{path.name}: the arrays {names} and {test_names} must hold records of one shape")
    records, labels, *clients = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    return Source(
        path.name,
        _features(records_name, records),
        _names(labels_name, labels),
        _names(clients_name, clients[0]) if clients_name else None,
        is_test=np.arange(len(records)) >= len(parts[0][0]) if len(parts) == 2 else None,
    )


class Archive:
    def __init__(self, path: Path) -> None:
        self.path = path
        read_bytes(path, 64)
        try:
            with zipfile.ZipFile(path) as archive:
                self.names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
            raise InputError(
                f"{path.name} is not a whole .npz archive. Save it again with numpy.savez(path, x=records, y=labels)"
            ) from error

    def pick(self, role: str, usual: tuple[str, ...]) -> str:
        by_lower_case = {name.lower(): name for name in self.names}
        for name in usual:
            if name in by_lower_case:
                return by_lower_case[name]
        raise InputError(f"{self.path.name} needs its {role} in an array named {usual[0]!r}; it has {self.names}")

    def named(self, field: str, name: str) -> str:
        if name not in self.names:
            raise unknown(field, name, self.names)
        return name

    def read(self, names: list[str]) -> list[np.ndarray]:
        arrays = [self.array(name) for name in names]
        if any(array.ndim == 0 or array.size == 0 for array in arrays) or len({len(array) for array in arrays}) > 1:
            shapes = ", ".join(f"{name!r} is {array.shape}" for name, array in zip(names, arrays, strict=True))
            raise InputError(f"{self.path.name}: each array needs one entry for each record, but {shapes}")
        return arrays

    def array(self, name: str) -> np.ndarray:
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(f"{name}.npy") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except (zipfile.BadZipFile, zlib.error, ValueError, OSError, EOFError, MemoryError, RuntimeError) as error:
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{self.path.name}: array {name!r} holds Python objects, which are never loaded. "
                    "Save it as numbers or text, with .astype(float) or .astype(str)"
                ) from None
            raise InputError(f"{self.path.name}: array {name!r} is damaged ({error}). Save it again") from error


def _features(name: str, records: np.ndarray) -> Images | list[Numbers | Categories]:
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
        return [Numbers(f"{name}[{index}]", column) for index, column in enumerate(flat.T.astype(np.float64))]
    if records.ndim == 3:
        records = records[:, None]
    elif records.shape[1] not in _CHANNEL_COUNTS and records.shape[3] in _CHANNEL_COUNTS:
        records = records.transpose(0, 3, 1, 2)
    return Images(records)


def _names(name: str, values: np.ndarray) -> Categories:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all():
        values = values.argmax(axis=1)
    if values.ndim != 1 or values.dtype.kind not in "biufUS":
        raise InputError(
            f"array {name!r} must hold one number, one name or one one-hot row for each record, "
            f"but holds {values.dtype} shaped {values.shape}"
        )
    text = np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values.astype(str)
    result = categories(TextColumn.of(name, text.astype(object), np.arange(len(text))), MISSING_LABEL)
    if (result.codes < 0).any():
        raise InputError(f"array {name!r} has no value for record {np.argmax(result.codes < 0)}. Remove that record")
    return result
