"""A user's table: which column is the label, which the client, and what the others hold."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from privfed.data.columns import MISSING_LABEL, Skipped, categories, interpret
from privfed.data.delimited import TextColumn, read_columns, tidy
from privfed.data.numbers import Decimal
from privfed.data.several import by_file, client_names
from privfed.data.source import Numbers, Source
from privfed.errors import InputError, unknown

_LABEL_NAMES = {"label", "target", "class", "y"}


def read_csv(
    paths: Sequence[Path],
    label_column: str | None = None,
    client_column: str | None = None,
    decimal: Decimal | None = None,
    text_columns: Sequence[str] = (),
) -> Source:
    """With several files, each is a client. They are joined as text, so that a column has one type in all."""
    names = client_names([str(path) for path in paths])
    tables, title = [read_columns(path, label_column) for path in paths], ", ".join(names[:3])
    columns = tables[0] if len(tables) == 1 else _stacked(tables, names)
    label = _find(columns, "label_column", label_column) if label_column is not None else _obvious_label(title, columns)
    client = _find(columns, "client_column", client_column) if client_column is not None else None
    if client is label:
        raise InputError(f"client_column and label_column are both {label.name!r}. Use partition = 'classes' for that")
    as_text = [_find(columns, "text_columns", name).name for name in text_columns]

    notes = []
    labelled = categories(label, MISSING_LABEL).codes >= 0
    if not labelled.any():
        raise InputError(f"label column {label.name!r} is empty")
    if not labelled.all():
        notes.append(
            f"{(~labelled).sum()} row(s) without a label were left out, the first on line {label.lines[~labelled][0]}."
        )
    others = [column.select(labelled) for column in columns if column is not label and column is not client]
    read = interpret(others, decimal, as_text)
    features = [column for column in read if not isinstance(column, Skipped)]
    notes += [
        f"Column {column.name!r} was left out: {column.reason}." for column in read if isinstance(column, Skipped)
    ]
    if not features:
        raise InputError(f"{title} has no usable column beside the label. {' '.join(notes)}")
    numeric = sum(isinstance(column, Numbers) for column in features)
    notes.append(f"Column types were inferred from the whole file: {numeric} numeric, {len(features) - numeric} text.")

    clients = None
    if len(tables) > 1:
        clients = by_file(names, [len(table[0].codes) for table in tables])
        clients = replace(clients, codes=clients.codes[labelled])
    if client is not None:
        client = client.select(labelled)
        clients = categories(client, frozenset({""}))
        if (clients.codes < 0).any():
            line = client.lines[np.argmax(clients.codes < 0)]
            raise InputError(f"client column {client.name!r} is empty on line {line}. Give every row a client")
    return Source(
        title if len(names) <= 3 else f"{len(names)} files",
        features,
        categories(label.select(labelled), MISSING_LABEL),
        clients,
        notes=notes,
    )


def _stacked(tables: Sequence[list[TextColumn]], names: Sequence[str]) -> list[TextColumn]:
    by_name = [{column.name.casefold(): column for column in table} for table in tables]
    for name, own in zip(names, by_name, strict=True):
        if odd := sorted(own.keys() ^ by_name[0].keys()):
            raise InputError(
                f"column {odd[0]!r} is in only one of {names[0]} and {name}. Give every file the same columns"
            )
    lines = np.array(
        [f"{line} of {name}" for name, table in zip(names, tables, strict=True) for line in table[0].lines],
        dtype=object,
    )
    return [
        TextColumn.of(
            first.name,
            np.concatenate([np.array(own[key].values, dtype=object)[own[key].codes] for own in by_name]),
            lines,
        )
        for key, first in by_name[0].items()
    ]


def _find(columns: list[TextColumn], field: str, name: str) -> TextColumn:
    for column in columns:
        if column.name.casefold() == tidy(name).casefold():
            return column
    raise unknown(field, name, [column.name for column in columns])


def _obvious_label(title: str, columns: list[TextColumn]) -> TextColumn:
    named = [column for column in columns if column.name.casefold() in _LABEL_NAMES]
    if len(named) == 1:
        return named[0]
    names = [column.name for column in columns]
    shown = names if len(names) <= 30 else [*names[:15], "…", *names[-15:]]
    raise InputError(
        f"label_column: say which column of {title} to predict, as in --label-column {names[-1]!r}. "
        f"Its columns are: {', '.join(shown)}"
    )
