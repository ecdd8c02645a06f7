"""Tables with typed columns: Parquet files and data frames."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from privfed.data import limits
from privfed.data.formats.rows import check_names
from privfed.data.formats.stored import damaged_as
from privfed.data.source import ValueType
from privfed.data.tables.text_column import TextColumn, as_arrow, tidy
from privfed.errors import InputError


def read_parquet(path: Path) -> list[TextColumn]:
    """Read the columns of a Parquet file, apart from a stored index."""
    with damaged_as(path, "Parquet"):
        about = parquet.read_metadata(path)
        limits.check_table(path.name, about.num_rows, about.num_columns)
        groups = [about.row_group(number) for number in range(about.num_row_groups)]
        limits.check_table(path.name, sum(group.num_rows for group in groups), about.num_columns)
        limits.check(path.name, sum(g.total_byte_size for g in groups), limits.TABLE_BYTES, "bytes when unpacked")
        fields = [field for field in about.schema.to_arrow_schema() if not field.name.startswith("__index_level_")]
        for field in fields:
            if pa.types.is_nested(field.type) or pa.types.is_fixed_size_binary(field.type):
                raise _unusable(path.name, field.name, field.type)
        # One long value can stand for millions of cells, so text stays in dictionaries until it has been measured.
        texts = [column.path for column in about.schema if column.physical_type == "BYTE_ARRAY"]
        with parquet.ParquetFile(path, read_dictionary=texts) as file:
            table = file.read([field.name for field in fields], use_threads=False)
        table.validate(full=True)
        index = (about.schema.to_arrow_schema().pandas_metadata or {}).get("index_columns", [])
        columns = _columns(path.name, list(zip(table.column_names, table.columns, strict=True)))
        return [replace(column, role="index") if column.name in index else column for column in columns]


def is_frame(value: Any) -> bool:
    """Whether a value looks like a data frame: that of pandas, or any that Arrow can read."""
    return hasattr(value, "columns") and (hasattr(value, "iloc") or hasattr(value, "__arrow_c_stream__"))


def read_frame(name: str, frame: Any, is_wanted: Callable[[str], bool] = lambda _: True) -> list[TextColumn]:
    """From pandas, without its index, or from any other frame that speaks Arrow."""
    limits.check_table(name, *frame.shape)
    if hasattr(frame, "iloc"):
        typed = [(str(title), _from_pandas(series)) for title, series in frame.items() if is_wanted(str(title))]
    else:
        table = pa.table(frame)
        typed = [pair for pair in zip(table.column_names, table.columns, strict=True) if is_wanted(pair[0])]
    return _columns(name, typed) if typed or 0 in frame.shape else []


def read_array(name: str, rows: Any, titles: list[str]) -> list[TextColumn]:
    """From an array or a list of rows, whose columns are the `titles` in order."""
    import pandas

    if hasattr(rows, "detach"):
        rows = rows.detach().cpu().double()
    array = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows, None if hasattr(rows, "shape") else object)
    array = array[:, None] if array.ndim == 1 and len(titles) == 1 else array
    if array.ndim != 2 or array.shape[1] != len(titles):
        shown = ", ".join(titles[:30]) + (", …" if len(titles) > 30 else "")
        raise InputError(
            f"{name} must be a data frame, or rows of {len(titles)} values ({shown}), but is shaped {array.shape}"
        )
    return read_frame(
        name, pandas.DataFrame(array.astype(np.float64) if array.dtype.kind == "f" else array, None, titles)
    )


def _stored_as(kind: pa.DataType) -> ValueType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_boolean(kind):
        return "bool"
    if pa.types.is_integer(kind):
        return "int"
    return "float" if pa.types.is_floating(kind) or pa.types.is_decimal(kind) else "str"


def _from_pandas(series: Any) -> pa.ChunkedArray:
    try:
        return pa.chunked_array(pa.array(series, from_pandas=True))
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError):
        cells = ["" if absent else str(cell) for cell, absent in zip(series, series.isna(), strict=True)]
        return pa.chunked_array([as_arrow(cells)])


def _columns(name: str, typed: list[tuple[str, pa.ChunkedArray]]) -> list[TextColumn]:
    if not typed or not len(typed[0][1]):
        raise InputError(f"{name} has no rows")
    lines, columns, size = np.arange(1, len(typed[0][1]) + 1), [], 0
    for place, (title, cells) in enumerate(typed, 1):
        try:
            if pa.types.is_dictionary(cells.type):
                lengths = (compute.binary_length(part.dictionary.cast(pa.large_string())) for part in cells.chunks)
                used = (own.take(part.indices) for own, part in zip(lengths, cells.chunks, strict=True))
                size += sum(compute.sum(own).as_py() or 0 for own in used)
                limits.check(name, size, limits.TABLE_BYTES, "bytes of text")
            text = cells.cast(pa.large_string()).fill_null("")
        except pa.ArrowException as error:
            raise _unusable(name, title, cells.type) from error
        stored_as = _stored_as(cells.type)
        columns.append(TextColumn(tidy(title) or f"column {place}", text, lines, stored_as == "float", stored_as))
    check_names(name, columns)
    return columns


def _unusable(name: str, title: str, kind: pa.DataType) -> InputError:
    return InputError(f"{name}: column {title!r} holds {kind}. Remove it, or spread it over columns of numbers or text")
