"""What a trained model needs to be used on new data: from the user's rows to inputs, and from outputs to labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from privfed.data.arrays import as_images
from privfed.data.dataset import Dataset
from privfed.data.encoding import CategoryEncoding, FeatureEncoding, ImageEncoding, NumberEncoding, TableEncoding
from privfed.data.formats.frames import is_frame, read_array, read_frame
from privfed.data.formats.objects import as_array
from privfed.data.source import Column, Texts, ValueType
from privfed.data.tables.columns import feature_categories, numbers
from privfed.data.tables.spelling import key_of
from privfed.data.tables.text_column import TextColumn, same_name
from privfed.data.target import TargetEncoding
from privfed.data.text_encoding import TextEncoding
from privfed.errors import InputError

_NAME = "your data"


@dataclass(frozen=True)
class Preprocessing:
    """A data set's encoding without its rows. It holds the schema, and what was declared or fitted on public rows."""

    encoding: TableEncoding | ImageEncoding | FeatureEncoding
    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    class_type: ValueType = "str"
    target: TargetEncoding | None = None
    is_numbered: bool = False

    @classmethod
    def of(cls, dataset: Dataset) -> "Preprocessing":
        encoding = dataset.encoding
        if isinstance(encoding, TableEncoding):
            encoding = TableEncoding(tuple(map(_without_spellings, encoding.columns)))
        return cls(
            encoding, dataset.input_shape, dataset.classes, dataset.class_type, dataset.target, dataset.is_numbered
        )

    def to_json(self) -> dict[str, Any]:
        """Plain values for `json.dump`."""
        return TypeAdapter(Preprocessing).dump_python(self, mode="json")

    @classmethod
    def from_json(cls, stored: Any) -> "Preprocessing":
        try:
            return TypeAdapter(Preprocessing).validate_python(stored)
        except ValidationError as error:
            place = ".".join(map(str, error.errors()[0]["loc"])) or "its top"
            raise InputError(f"the stored preprocessing is damaged at {place}. Copy the model's folder again") from None

    def inputs(self, data: Any, front_end: Callable[[np.ndarray], np.ndarray] | None = None) -> np.ndarray:
        """The model's float32 inputs. A frame's columns are found by name, and an array's are taken in order.

        A `FeatureEncoding` names a `front_end`, which the caller gives as a map from pixels in [0, 1] to features.
        """
        encoding = self.encoding
        if isinstance(encoding, TableEncoding):
            if self.is_numbered and hasattr(data, "iloc") and data.columns.dtype.kind == "i":
                data = data.rename(columns=lambda number: number + 1)  # pandas counts from 0, and --no-header from 1
            cells = _cells(encoding, data)
            return encoding.encode(list(map(_parsed, encoding.columns, cells)), len(cells[0].cells))
        if isinstance(encoding, ImageEncoding):
            return _images(encoding, self.input_shape, data)
        if front_end is None or encoding.pixels is None:
            raise InputError(f"these images need their front end, {encoding.front_end!r}")
        pixels = encoding.pixels.decode(_images(encoding.pixels, encoding.image_shape, data))
        return (front_end(pixels) - np.array(encoding.centre or 0.0)).astype(np.float32)

    def labels(self, predictions: np.ndarray) -> np.ndarray:
        """Class numbers as the user's labels, in their own type, or a regression's outputs in the target's units."""
        if self.target is not None:
            return self.target.decode(predictions)
        names = np.array(self.classes, dtype=object)
        if self.class_type == "bool":
            names = np.array([name.lower() == "true" for name in names])
        elif self.class_type != "str":
            names = np.array(list(map(int if self.class_type == "int" else float, names)))
        return names[np.asarray(predictions)]


def _without_spellings(
    column: NumberEncoding | CategoryEncoding | TextEncoding,
) -> NumberEncoding | CategoryEncoding | TextEncoding:
    """A category is spelled as in the first row that has it, which may be a private one."""
    if not isinstance(column, CategoryEncoding):
        return column
    return replace(column, vocabulary=tuple(key_of(name, column.matching) for name in column.vocabulary))


def _cells(encoding: TableEncoding, data: Any) -> list[TextColumn]:
    names = [column.name for column in encoding.columns]
    if not is_frame(data):
        return read_array(_NAME, data, names)
    if all(name.endswith("]") for name in names) and not any(str(own) in names for own in data.columns):
        return read_array(_NAME, data.to_numpy(), names)  # it was trained on an array, whose columns have no names
    found = read_frame(_NAME, data, lambda title: any(same_name(title, name) for name in names))
    by_name = {column.name.casefold(): column for column in found}
    if missing := [repr(name) for name in names if name.casefold() not in by_name]:
        more = f" and {len(missing) - 30} more" if len(missing) > 30 else ""
        raise InputError(
            f"{_NAME} lacks the column(s) {', '.join(missing[:30])}{more}, which the model was trained on. "
            "Add them, with empty cells for unknown values"
        )
    return [by_name[name.casefold()] for name in names]


def _parsed(encoding: NumberEncoding | CategoryEncoding | TextEncoding, cells: TextColumn) -> Column:
    if isinstance(encoding, NumberEncoding):
        return numbers(cells, encoding.decimal, encoding.unit)
    if isinstance(encoding, CategoryEncoding):
        return feature_categories(cells, "none" in map(str.casefold, encoding.vocabulary), "exact")
    return Texts(cells.name, cells.codes, tuple(cells.values))


def _images(encoding: ImageEncoding, shape: tuple[int, ...], data: Any) -> np.ndarray:
    given = as_array("x", data)
    pixels = as_images("x", given).pixels if given.ndim > 2 and given.size else given
    if pixels.shape[1:] != shape or not len(pixels):
        raise InputError(f"{_NAME} must be an array of images, each shaped {shape}, but is shaped {given.shape}")
    span = encoding.high - encoding.low
    if pixels.max() > encoding.high + 10 * span:
        raise InputError(
            f"{_NAME} has pixels up to {pixels.max():g}, and the model was trained on pixels from {encoding.low:g} "
            f"to {encoding.high:g}. Scale them to that range"
        )
    return encoding.encode(pixels)
