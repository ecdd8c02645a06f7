"""Neighbours at the source: the user's table or arrays with one row replaced or added."""

import csv
import io
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from privfed.data import limits
from privfed.data.formats.npz import Archive
from privfed.data.formats.separator import find_separator
from privfed.data.formats.stored import damaged_as, read_start
from privfed.errors import InputError

Kind = Literal["high", "low", "mild", "near", "near, relabelled"]
_FAR, _SEEN, _MOST_CLASSES, _LEAST_ROWS = 100, 2000, 32, 4
_LABELS = ("label", "labels", "target", "targets", "y", "class", "outcome", "y_train")


@dataclass(frozen=True)
class Change:
    """A canary in place of this row, or behind the last if it is None.

    `high` and `low` lie far out on either side, and `mild` at the edge of the real rows. The `near` pair differs in its
    label alone and lies where a model can't be sure of it, so that its two gradients are long and opposite.
    """

    kind: Kind
    row: int | None


class DataFile(ABC):
    """The user's private file, from which neighbours are written.

    `fields` hold some of the rows of each column or array.
    """

    rows: int
    fields: dict[str, np.ndarray]

    def __init__(self, path: Path, label: str | None) -> None:
        self.path = path
        if self.rows < _LEAST_ROWS:
            raise InputError(f"data: {path.name} has {self.rows} rows, and the audit needs {_LEAST_ROWS}")
        if label is not None and label not in self.fields:
            raise InputError(f"label_column: {path.name} has no {label!r}. It has {', '.join(list(self.fields)[:20])}")
        named = [name for name in self.fields if name.strip().lower() in _LABELS]
        classes = [name for name, values in self.fields.items() if _holds_classes(values)]
        self._label = label or [*self.fields, *classes, *named][-1]

    @staticmethod
    def read(path: Path, label: str | None) -> "DataFile":
        start = read_start(path)
        if path.suffix.lower() in (".npz", ".npy"):
            return _Arrays(path, label)
        if b"\0" in start or start.startswith((b"PK", b"PAR1", b"\x1f\x8b", b"\x80")):
            raise InputError(f"data: {path.name} is not CSV or TSV in UTF-8, .npz or .npy. Convert it to one of those")
        return _Table(path, label)

    def write(self, target: Path, change: Change) -> None:
        own = self._row(change.row or 0)
        self._write(target, change.row, {name: self._value(name, own[name], change.kind) for name in self.fields})

    @abstractmethod
    def _row(self, row: int) -> dict[str, Any]: ...

    @abstractmethod
    def _write(self, target: Path, row: int | None, values: dict[str, Any]) -> None: ...

    def _value(self, name: str, own: Any, kind: Kind) -> Any:
        values, is_label = self.fields[name], name == self._label
        if _holds_classes(values) or values.dtype.kind not in "fiu":
            classes = np.unique(values[values == values]) if values.ndim == 1 else [own]
            if is_label:
                return own if kind in ("near", "mild") else next((c for c in classes[::-1] if c != own), own)
            is_flag = len(classes) == 2 and values.dtype.kind in "fiub" and kind in ("high", "low")
            return classes[int(kind == "high")] if is_flag else own
        low, high = np.nanmin(values), np.nanmax(values)
        far = _FAR * (float(high) - float(low) or 1.0)
        if kind == "mild":
            value = np.where(own > np.nanmean(values, 0), np.nanmin(values, 0), np.nanmax(values, 0))
        elif is_label:
            value = np.full(values.shape[1:], float(low) - far if kind == "near" else float(high) + far)
        elif kind in ("high", "low"):
            value = np.full(values.shape[1:], float(low) - far if kind == "low" else float(high) + far)
        else:
            value = np.nanmean(values, 0) + 2 * np.nanstd(values, 0) * self._undecided()[name]
        if values.dtype.kind in "iu":
            value = np.clip(np.round(value), np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
        return np.asarray(value).astype(values.dtype)[()]

    def _undecided(self) -> dict[str, np.ndarray]:
        """A direction among the standardised features that has no bearing on the label."""
        names = [
            n for n, v in self.fields.items() if n != self._label and v.dtype.kind in "fiu" and not _holds_classes(v)
        ]
        x = np.concatenate([self.fields[name].reshape(len(self.fields[name]), -1) for name in names], 1, dtype=float)
        x = np.nan_to_num((x - np.nanmean(x, 0)) / (np.nanstd(x, 0) + 1e-12))
        labels = self.fields[self._label].reshape(len(x), -1)[:, 0]
        telling = x.T @ (np.unique(labels, return_inverse=True)[1] - 0.0)
        direction = np.random.default_rng(0).choice([-1.0, 1.0], x.shape[1])
        direction -= telling * (telling @ direction) / (telling @ telling + 1e-12)
        parts = np.split(direction, np.cumsum([self.fields[name][0].size for name in names])[:-1])
        return {name: part.reshape(self.fields[name].shape[1:]) for name, part in zip(names, parts, strict=True)}


class _Arrays(DataFile):
    """The rows are those of the longest arrays. Shorter ones, such as a test set, stay as they are."""

    def __init__(self, path: Path, label: str | None) -> None:
        self._is_archive = path.suffix.lower() == ".npz"
        with damaged_as(path, path.suffix):
            self._arrays = dict(Archive(path)) if self._is_archive else {"x": np.load(path, allow_pickle=False)}
        self.rows = max((len(array) for array in self._arrays.values() if array.ndim), default=0)
        every = max(1, self.rows // _SEEN)
        self.fields = {name: a[::every] for name, a in self._arrays.items() if a.ndim and len(a) == self.rows}
        super().__init__(path, label)

    def _row(self, row: int) -> dict[str, Any]:
        return {name: self._arrays[name][row] for name in self.fields}

    def _write(self, target: Path, row: int | None, values: dict[str, Any]) -> None:
        arrays = dict(self._arrays)
        for name, value in values.items():
            arrays[name] = np.concatenate([arrays[name], arrays[name][:1]]) if row is None else arrays[name].copy()
            arrays[name][-1 if row is None else row] = value
        with target.open("wb") as file:
            if self._is_archive:
                np.savez(file, **arrays)  # type: ignore[arg-type]
            else:
                np.save(file, arrays["x"])


class _Table(DataFile):
    """Only the canary's line is written anew. Latin-1 keeps every other byte, whatever the real encoding."""

    def __init__(self, path: Path, label: str | None) -> None:
        limits.check(path.name, path.stat().st_size, limits.TABLE_BYTES, "bytes")
        self._lines = list(io.StringIO(path.read_bytes().decode("latin-1"), newline=""))
        middle = [line for line in self._lines[len(self._lines) // 2 :][:5] if line.strip()] or [""]
        self._separator = find_separator("\n".join(middle), frozenset())[0]
        self._has_decimal_comma = self._separator != "," and bool(re.search(r"\d,\d", "".join(middle)))
        with damaged_as(path, "CSV"):
            spans, width = self._spans_of_rows(), len(next(self._reader(middle), []))
        cells = [self._cells(span) for span in spans[:_SEEN]]
        early = [(span, row) for span, row in zip(spans, cells, strict=False) if len(row) == width]
        is_number = np.array([[self._number(cell) is not None for cell in row] for _, row in early], ndmin=2)
        self._is_numeric = is_number[len(is_number) // 4 :].mean(0) > 0.7 if early else np.zeros(0, bool)
        # Titles, names and units come before the first row with numbers. A table without any is taken to have names.
        start = int(np.argmax(is_number[:, self._is_numeric].any(1))) if self._is_numeric.any() else 1
        header = max((row for _, row in early[:start]), key=lambda row: len(set(row)), default=[])
        names = [name.encode("latin-1").decode("utf-8-sig", "replace").strip() for name in header]
        self._names = names if len(set(names)) == width else [str(place) for place in range(1, width + 1)]
        self._spans = [span for span, _ in early[start:]] + spans[_SEEN:]
        self.rows = len(self._spans)
        self.fields = self._typed([row for _, row in early[start:]])
        super().__init__(path, label)

    def _reader(self, lines: list[str]) -> Any:
        return csv.reader(lines, delimiter=self._separator, skipinitialspace=self._separator == " ")

    def _spans_of_rows(self) -> list[slice]:
        reader, spans, start = self._reader(self._lines), [], 0
        for row in reader:
            if any(map(str.strip, row)) and not row[0].startswith("#"):
                spans.append(slice(start, reader.line_num))
            start = reader.line_num
        return spans

    def _cells(self, span: slice) -> list[str]:
        return list(next(self._reader(self._lines[span])))

    def _number(self, cell: str) -> float | None:
        try:
            return float(cell.replace(",", ".") if self._has_decimal_comma else cell)
        except ValueError:
            return None

    def _typed(self, rows: list[list[str]]) -> dict[str, np.ndarray]:
        fields = {}
        for name, is_numeric, cells in zip(self._names, self._is_numeric, zip(*rows, strict=True), strict=False):
            values = np.array([self._number(cell) for cell in cells], dtype=float) if is_numeric else np.array(cells)
            is_whole = is_numeric and all(re.fullmatch(r" *[-+]?\d{1,15} *", cell) for cell in cells)
            fields[name] = values.astype(np.int64) if is_whole else values
        return fields

    def _row(self, row: int) -> dict[str, Any]:
        cells = (self._cells(self._spans[row]) + [""] * len(self._names))[: len(self._names)]
        return {name: values[0] for name, values in self._typed([cells]).items()}

    def _write(self, target: Path, row: int | None, values: dict[str, Any]) -> None:
        lines, text = list(self._lines), io.StringIO()
        ending = lines[0][len(lines[0].rstrip("\r\n")) :]
        cells = [self._text(value) if isinstance(value, np.floating) else value for value in values.values()]
        csv.writer(text, delimiter=self._separator, lineterminator=ending).writerow(cells)
        span = self._spans[-1 if row is None else row]
        lines[span] = ["".join(lines[span]).rstrip("\r\n") + ending] * (row is None) + [text.getvalue()]
        target.write_bytes("".join(lines).encode("latin-1"))

    def _text(self, value: np.floating) -> str:
        return "" if np.isnan(value) else f"{value:.12g}".replace(".", "," if self._has_decimal_comma else ".")


def _holds_classes(values: np.ndarray) -> bool:
    if values.size != len(values) or len(np.unique(values)) > min(_MOST_CLASSES, max(2, len(values) // 3)):
        return False
    return values.dtype.kind != "f" or bool((np.nan_to_num(values) % 1 == 0).all())
