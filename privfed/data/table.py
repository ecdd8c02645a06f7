"""From users' tables to a source: which column is the label, which the client, and what the others hold."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from privfed.data.formats.objects import PAIRED_LABELS
from privfed.data.options import LABEL_NAMES, Options, declared_kind
from privfed.data.several import Layout, Part
from privfed.data.source import Categories, Column, Matching, Numbers, Source, Texts
from privfed.data.tables.columns import (
    MISSING,
    MISSING_LABEL,
    NO_NUMBER,
    Skipped,
    categories,
    interpret,
    is_missing,
    missing_labels,
)
from privfed.data.tables.identifiers import MAY_NAME_PERSONS
from privfed.data.tables.text_column import TextColumn, as_arrow, find_name
from privfed.data.tables.totals import total_rows
from privfed.data.target import as_strata
from privfed.errors import InputError

Table = Part[list[TextColumn]]
_NO_CLIENT = MISSING_LABEL - {"na", "nan"}  # North America, and a province of Thailand


def from_tables(tables: Sequence[Table], options: Options) -> Source:
    """They are joined as text, so that a column has one type in all."""
    notes: list[str] = []
    tables = [replace(table, content=_without_totals(table, notes)) for table in tables]
    layout = Layout(tables, [len(table.content[0].cells) for table in tables])
    names = [column.name for column in tables[0].content]
    roles = {key: find_name(names, key, name) for key, name in options.roles().items()}
    label = roles.pop("label_column", None)
    kinds = {find_name(names, "text_columns", name): "text" for name in options.text_columns}
    for name, declaration in options.columns.items():
        kinds[find_name(names, "entry of [columns]", name)] = declared_kind(name, declaration)
    optional = {*roles.values(), *(name for name, kind in kinds.items() if kind == "ignore")}
    columns = {column.name: column for column in _stacked(tables, optional)}
    label = label or _obvious_label(layout.title, names)
    if key := next((key for key, name in roles.items() if name == label), None):
        hint = "Use partition = 'classes' for that" if key == "client_column" else "Choose another column"
        raise InputError(f"{key} and label_column are both {label!r}. {hint}")
    is_regression = options.task == "regression"
    fixed = {*roles.values()} if is_regression else {label, *roles.values()}
    if taken := {find_name(names, "", name) for name, own in options.columns.items() if own != "code"} & fixed:
        raise InputError(f"columns: {min(taken)!r} is no feature, so remove it. Declare a label's values as `classes`")
    prose = list(dict.fromkeys(find_name(names, "free_text column", name) for name in options.free_text))
    if taken := {label, *roles.values(), *kinds} & {*prose}:
        raise InputError(f"free_text: the study gives {min(taken)!r} another use as well. Keep one of the two")
    if is_regression and kinds.get(label, "number") != "number":
        raise InputError(f"columns: {label!r} is the target of a regression, so it can only have a min and a max")

    no_label = NO_NUMBER if is_regression else missing_labels(columns[label])
    labelled = ~is_missing(columns[label], no_label)
    for name, rows in layout.rows.items():
        if not labelled[rows].any():
            raise InputError(f"label column {label!r} is empty in {name}")
    if not labelled.all():
        first = columns[label].lines[~labelled][0]
        notes.append(f"{(~labelled).sum()} row(s) without a label were left out, the first on line {first}.")
    columns = {name: column.select(labelled) for name, column in columns.items()}
    wanted = [columns[name] for name in names if name not in fixed and name not in prose]
    ends = np.cumsum([0, *(labelled[rows].sum() for rows in layout.rows.values())]).tolist()
    files = list(map(slice, ends, ends[1:]))
    read = interpret(wanted, options.decimal, kinds, label if is_regression else None, files, notes)
    by_name = {column.name: column for column in read}
    target = by_name[label] if is_regression else None
    assert target is None or isinstance(target, Numbers)
    read = [column for column in read if column is not target]
    features: list[Column] = [column for column in read if not isinstance(column, Skipped)]
    inferred = [column for column in features if column.name not in kinds]
    features += [_texts(columns[name], options) for name in prose]
    skipped = [column for column in read if isinstance(column, Skipped)]
    if "person_column" in roles:
        skipped = [replace(column, reason=column.reason.removesuffix(MAY_NAME_PERSONS)) for column in skipped]
    notes += _notes_on(skipped)
    if not features:
        raise InputError(f"{layout.title} has no usable column beside the label. {' '.join(notes)}")
    if inferred:
        numeric = sum(isinstance(column, Numbers) for column in inferred)
        notes.append(
            f"Column types were inferred from the whole file: {numeric} numeric, {len(inferred) - numeric} text."
        )

    is_own = layout.is_in("data")[labelled]
    holders = {key: _holders(key, columns[name], is_own, kinds.get(name) == "code") for key, name in roles.items()}
    by_file = layout.clients and replace(layout.clients, codes=layout.clients.codes[labelled])
    is_test, is_public = (
        own[labelled] if own.any() else None for own in map(layout.is_in, ("test_data", "public_data"))
    )
    matching: Matching | None = "exact" if kinds.get(label) == "code" else None
    labels = categories(columns[label], no_label, matching) if target is None else as_strata(target)
    named = [own for own in (labels, *holders.values(), *features) if isinstance(own, Categories) and own.names]
    notes += [note for own in named if (note := _note_on_spellings(columns[own.name], own))]
    notes += [note for own in (labels, *holders.values()) if (note := _note_on_missing(own))]
    by_name |= {column.name: column for column in holders.values()}
    groups = (find_name(names, "group column", name) for name in options.group_columns)
    return Source(
        layout.title,
        features,
        labels,
        holders.get("client_column", by_file),
        is_test,
        notes=notes,
        is_public=is_public,
        persons=holders.get("person_column"),
        left_out=tuple(column.name for column in skipped),
        target=target,
        groups=tuple(_group(columns[name], by_name.get(name), options) for name in dict.fromkeys(groups)),
        is_numbered=options.header is False,
    )


def _without_totals(table: Table, notes: list[str]) -> list[TextColumn]:
    if not (is_total := total_rows(table.content)).any():
        return table.content
    line = table.content[0].lines[is_total][0]
    notes.append(f"{table.name}: {is_total.sum()} row(s) of totals were left out, the first on line {line}.")
    return [column.select(~is_total) for column in table.content]


def _note_on_spellings(column: TextColumn, read: Categories) -> str | None:
    spellings = len({column.values[code] for code in np.unique(column.codes[read.codes >= 0]).tolist()})
    if spellings == len(read.names):
        return None
    return (
        f"Column {column.name!r} has {spellings} spellings of {len(read.names)} values, which differ only in case, "
        'zeros or a full stop. To keep them apart, declare it a "code" in [columns].'
    )


def _note_on_missing(read: Categories) -> str | None:
    """Of two values, as in + and -, neither is likely to mean "missing"."""
    doubtful = [repr(name) for name in read.names if name.casefold() in NO_NUMBER]
    if not doubtful or len(read.names) <= 2:
        return None
    return (
        f"Column {read.name!r} has {', '.join(doubtful)} as a value of its own. If that means "
        '"missing", remove those rows.'
    )


def _texts(column: TextColumn, options: Options) -> Texts:
    if not any(column.values):
        raise InputError(f"free_text: column {column.name!r} is empty. Choose another column")
    return Texts(column.name, column.codes, tuple(column.values), options.front_end, options.front_end_size)


def _group(column: TextColumn, read: Numbers | Categories | Skipped | None, options: Options) -> Numbers | Categories:
    """A group column as it was `read`, or as it would be if the study did not ignore it."""
    if isinstance(read, Skipped):
        is_text = any(name.casefold() == column.name.casefold() for name in options.text_columns)
        (read,) = interpret([column], options.decimal, {column.name: "text"} if is_text else {})
    return read if isinstance(read, Numbers | Categories) else categories(column)


def _notes_on(skipped: list[Skipped]) -> list[str]:
    notes = []
    for reason in dict.fromkeys(column.reason for column in skipped):
        names = [repr(column.name) for column in skipped if column.reason == reason]
        notes += [f"Column {name} was left out: {reason}." for name in names[:5]]
        notes += [f"So were {len(names) - 5} more, from {names[5]} to {names[-1]}."] if len(names) > 5 else []
    return notes


def _holders(key: str, column: TextColumn, is_needed: np.ndarray, is_code: bool) -> Categories:
    """Clients or persons. An unknown person could be anyone, so a spelling of "missing" is not taken for a name."""
    who = key.removesuffix("_column")
    is_code |= any(re.fullmatch(r"\d+\.\d*[1-9]\d*", value) for value in column.values)  # site 1.10 is not site 1.1
    found = categories(column, MISSING if who == "person" else _NO_CLIENT, "exact" if is_code else None)
    if (absent := (found.codes < 0) & is_needed).any():
        row = np.argmax(absent)
        what = f"has {cell!r}" if (cell := column.values[column.codes[row]]) else "is empty"
        raise InputError(f"{who} column {column.name!r} {what} on line {column.lines[row]}. Give every row a {who}")
    return found


def _stacked(tables: Sequence[Table], optional: set[str]) -> list[TextColumn]:
    """A test or public file may lack the `optional` columns."""
    if len(tables) == 1:
        return tables[0].content
    by_name = [{column.name.casefold(): column for column in table.content} for table in tables]
    for table, own in zip(tables, by_name, strict=True):
        blank = TextColumn("", pa.chunked_array([as_arrow([""] * len(table.content[0].cells))]), table.content[0].lines)
        for name in optional if table.field != "data" else ():
            own.setdefault(name.casefold(), blank)
        if odd := sorted(own.keys() ^ by_name[0].keys()):
            raise InputError(
                f"column {odd[0]!r} is in only one of {tables[0].name} and {table.name}. Give each the same columns"
            )
    lines = np.array([f"{line} of {t.name}" for t in tables for line in t.content[0].lines.tolist()], dtype=object)
    return [
        TextColumn(
            first.name,
            pa.chunked_array([chunk for own in by_name for chunk in own[key].cells.chunks]),
            lines,
            any(own[key].is_typed for own in by_name),
            first.stored_as,
            first.role,
        )
        for key, first in by_name[0].items()
    ]


def _obvious_label(title: str, names: list[str]) -> str:
    named = [PAIRED_LABELS] if PAIRED_LABELS in names else [name for name in names if name.casefold() in LABEL_NAMES]
    if len(named) == 1:
        return named[0]
    shown = names if len(names) <= 30 else [*names[:15], "…", *names[-15:]]
    raise InputError(
        f"label_column: say which column of {title} to predict, as in --label-column {names[-1]!r}. "
        f"Its columns are: {', '.join(shown)}"
    )
