"""From what a study names as its data to one source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privfed.data import limits
from privfed.data.arrays import from_arrays
from privfed.data.builtin import BUILT_IN
from privfed.data.cautions import on_label_sets, on_repeated_rows
from privfed.data.declared import with_declarations
from privfed.data.opening import Content, client_files, open_data
from privfed.data.options import Given, InMemory, Options
from privfed.data.several import Part, joined, part_names
from privfed.data.source import Categories, Numbers, Source
from privfed.data.table import from_tables
from privfed.data.tables.numbers import is_number
from privfed.data.tables.text_column import find_name
from privfed.errors import InputError

_FEW_CLASSES = 10
_REGRESSION = "To predict it as a number, give --task regression"


def read_source(
    data: Given | Sequence[Given], label_column: str | None = None, client_column: str | None = None, **others: Any
) -> Source:
    """`data` is one data set, or one for each client. The other arguments are those of Options."""
    options = Options(label_column, client_column, **others)
    listed = [data] if isinstance(data, str | InMemory) else data
    given = [("data", file) for own in listed for file in client_files(own)]
    if len(given) > 1 and client_column is not None:
        raise InputError("client_column: each file is already a client. Remove it, or join the files into one")
    given += [(field, own) for field in ("test_data", "public_data") if (own := getattr(options, field)) is not None]
    notes: list[str] = []
    names = part_names([own for _, own in given])
    parts = [
        Part(field, name, open_data(field, own, options, notes))
        for (field, own), name in zip(given, names, strict=True)
    ]
    tables = [Part(part.field, part.name, part.content) for part in parts if isinstance(part.content, list)]
    if len(tables) == len(parts):
        source = from_tables(tables, options)
    elif options.free_text and not tables:
        raise InputError("free_text applies to a column of a table or a data frame. Remove it")
    elif tables:
        raise InputError(f"data: {tables[0].name} is a table, and can be joined only with tables. Give one kind")
    else:
        source = joined([Part(part.field, part.name, _as_source(part, options)) for part in parts])
        source = _with_named_groups(source, options)
    source = with_declarations(replace(source, notes=[*notes, *source.notes]), options)
    if not all(own in BUILT_IN for _, own in given):
        source.notes.extend([*on_repeated_rows(source), *on_label_sets(source.labels)])
    if source.target is not None:
        if not np.ptp(source.target.values):
            raise InputError(f"label column {source.target.name!r} has only one value. Choose another column")
    elif options.classes is None and not all(own in BUILT_IN for _, own in given):
        _check_labels(source.labels)
        source.notes.append(f"The {len(source.labels.names)} classes were inferred from the whole file.")
        if tables and _are_many_numbers(source.labels):
            source.notes.append(f"{source.labels.name!r} holds many numbers, each read as a class. {_REGRESSION}.")
    return source


def _as_source(part: Part[Content], options: Options) -> Source:
    content, is_held_out = part.content, part.field != "data"
    assert not isinstance(content, list)
    if not isinstance(content, Source):
        return from_arrays(part.name, content, options, is_held_out)
    if options.task == "regression":
        raise InputError(f"task: {part.name} has classes, and no numeric target. Remove --task regression")
    unused = (key for key, name in options.roles().items() if (key, name) != ("label_column", content.labels.name))
    if not is_held_out and (key := next(unused, None)):
        raise InputError(f"{key} applies to tables and arrays, and {part.name} has no columns. Remove it")
    return replace(content, name=part.name)


def _with_named_groups(source: Source, options: Options) -> Source:
    """Beside arrays of their own, groups may be a column of the records, the clients or the classes."""
    features = source.features if isinstance(source.features, list) else []
    columns = [*features, source.target or source.labels, source.clients, *source.groups]
    known = {column.name: column for column in columns if isinstance(column, Numbers | Categories)}
    names = dict.fromkeys(find_name(known, "group column", name) for name in options.group_columns)
    return replace(source, groups=tuple(known[name] for name in names))


def _are_many_numbers(labels: Categories) -> bool:
    return len(labels.names) > _FEW_CLASSES and all(map(is_number, labels.names))


def _check_labels(labels: Categories) -> None:
    count, rows = len(labels.names), len(labels.codes)
    if count < 2:
        raise InputError(f"label column {labels.name!r} has only one class, {labels.names[0]!r}. Choose another column")
    if count > min(limits.CLASSES, max(_FEW_CLASSES, rows // 3)):
        fix = _REGRESSION if _are_many_numbers(labels) else "Choose another column, or group its values into bands"
        raise InputError(
            f"label column {labels.name!r} has {count} different values in {rows} rows, so it does not hold classes "
            f"(the limit is {limits.CLASSES:,}). {fix}"
        )
