"""A data set that is ready to train on."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from privfed.data.builtin import BUILT_IN
from privfed.data.csv_file import read_csv
from privfed.data.encoding import ImageEncoding, TableEncoding
from privfed.data.npz_file import read_npz
from privfed.data.numbers import Decimal
from privfed.data.several import client_names, joined
from privfed.data.source import Categories, Images, Source
from privfed.data.splits import Splits, split
from privfed.errors import InputError

MOST_CLASSES = 1000
_UNREAD_SUFFIXES = {".npy": ".npz, with arrays x and y", ".pkl": "CSV or .npz", ".pt": "CSV or .npz"}


@dataclass(frozen=True)
class Dataset:
    name: str
    x: np.ndarray
    y: np.ndarray
    classes: tuple[str, ...]
    splits: Splits
    encoding: ImageEncoding | TableEncoding
    clients: Categories | None
    credit: str | None
    notes: tuple[str, ...]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return self.x.shape[1:]


def read_source(
    data: str | Sequence[str],
    label_column: str | None = None,
    client_column: str | None = None,
    decimal: Decimal | None = None,
    text_columns: Sequence[str] = (),
) -> Source:
    """Read a built-in data set by name, or a user's file, or one of either for each client."""
    names = [data] if isinstance(data, str) else list(data)
    paths = [_checked_path(name) for name in names if name not in BUILT_IN]
    for field, value in (("label_column", label_column), ("client_column", client_column)):
        if value is not None and not paths:
            raise InputError(f"{field} applies to files, and {names[0]} is built in. Remove it, or give --data FILE")
    if tables := [path for path in paths if path.suffix.lower() != ".npz"]:
        if len(tables) < len(names):
            raise InputError("data: CSV files can be joined only with other CSV files. Save all in one format")
        source = read_csv(tables, label_column, client_column, decimal, text_columns)
    else:
        sources = [
            BUILT_IN[name]() if name in BUILT_IN else read_npz(Path(name).expanduser(), label_column, client_column)
            for name in names
        ]
        source = sources[0] if len(names) == 1 else joined(sources, client_names(names))
    if paths:
        _check_labels(source.labels)
        source.notes.append(f"The {len(source.labels.names)} classes were inferred from the whole file.")
    return source


def _checked_path(data: str) -> Path:
    path = Path(data).expanduser()
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"data: {data} {problem}. Give a CSV or .npz file, or one of: {', '.join(BUILT_IN)}")
    if (suffix := path.suffix.lower()) in _UNREAD_SUFFIXES:
        raise InputError(f"data: {suffix} files are not read. Save the data as {_UNREAD_SUFFIXES[suffix]}")
    return path


def prepare(
    source: Source, generator: np.random.Generator, test_share: float = 0.2, public_share: float | None = None
) -> Dataset:
    labels = source.labels
    splits = split(labels.codes, source.is_test, test_share, public_share, generator)
    encoding: ImageEncoding | TableEncoding
    if isinstance(source.features, Images):
        encoding = ImageEncoding.fit(source.features, splits.public)
        x = encoding.encode(source.features.pixels)
    else:
        encoding = TableEncoding.fit(source.features, splits.public)
        x = encoding.encode(source.features, len(labels.codes))
    y = labels.codes.astype(np.int64)
    return Dataset(
        source.name, x, y, labels.names, splits, encoding, source.clients, source.credit, tuple(source.notes)
    )


def _check_labels(labels: Categories) -> None:
    count, rows = len(labels.names), len(labels.codes)
    if count < 2:
        raise InputError(f"label column {labels.name!r} has only one class, {labels.names[0]!r}. Choose another column")
    if count > min(MOST_CLASSES, max(10, rows // 3)):
        raise InputError(
            f"label column {labels.name!r} has {count} different values in {rows} rows, so it does not hold classes. "
            "Choose another column, or group its values into bands"
        )
