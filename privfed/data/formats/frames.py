"""Tables with typed columns: Parquet files and data frames."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from privfed.data import limits
from privfed.data.formats.rows import check_names
from privfed.data.formats.stored import damaged_as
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
        return _columns(path.name, list(zip(table.column_names, table.columns, strict=True)))


def is_frame(value: Any) -> bool:
    """Whether a value looks like a data frame: that of pandas, or any that Arrow can read."""
    return hasattr(value, "columns") and (hasattr(value, "iloc") or hasattr(value, "__arrow_c_stream__"))


def read_frame(name: str, frame: Any) -> list[TextColumn]:
    """From pandas, without its index, or from any other frame that speaks Arrow."""
    limits.check_table(name, *frame.shape)
    if hasattr(frame, "iloc"):
        return _columns(name, [(str(title), _from_pandas(series)) for title, series in frame.items()])
    table = pa.table(frame)
    return _columns(name, list(zip(table.column_names, table.columns, strict=True)))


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
        is_number = pa.types.is_floating(cells.type) or pa.types.is_decimal(cells.type)
        columns.append(TextColumn(tidy(title) or f"column {place}", text, lines, is_number))
    check_names(name, columns)
    return columns


def _unusable(name: str, title: str, kind: pa.DataType) -> InputError:
    return InputError(f"{name}: column {title!r} holds {kind}. Remove it, or spread it over columns of numbers or text")
