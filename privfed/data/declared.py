"""Holding a source to the classes, categories and bounds that a study declares."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privfed.data.options import Options
from privfed.data.source import Categories, Images, Matching, Numbers, Source, Texts
from privfed.data.tables.columns import categories
from privfed.data.tables.text_column import TextColumn, find_name, same_name
from privfed.errors import InputError

PIXELS = "pixels"


def with_declarations(source: Source, options: Options) -> Source:
    """The source with the declared classes, categories and bounds in place of those found in its data."""
    labels, notes = source.labels, list(source.notes)
    if options.classes is not None:
        labels = _recoded(labels, options.classes)
        if (outside := labels.codes >= len(options.classes)).any():
            found = labels.names[labels.codes[outside][0]]
            raise InputError(
                f"classes: {outside.sum()} row(s) have another label, such as {found!r}. Add it to the list"
            )
    features, target, columns = source.features, source.target, dict(options.columns)
    if target is not None and (key := next((own for own in columns if same_name(own, target.name)), None)):
        if not isinstance(bounds := columns.pop(key), dict) and bounds != "number":
            raise InputError(f"columns: {key!r} is the target of a regression, so it can only have a min and a max")
        if isinstance(bounds, dict):
            target = replace(target, bounds=(bounds["min"], bounds["max"]))
            trained = target.values if source.is_test is None else target.values[~source.is_test]
            if count := np.count_nonzero((trained < bounds["min"]) | (trained > bounds["max"])):
                notes.append(f"{count} target(s) lie outside the bounds, and are clamped unless they are test rows.")
    roles = [own.name for own in (labels, source.clients, source.persons) if own is not None]
    columns = {key: own for key, own in columns.items() if own != "code" or not any(same_name(key, n) for n in roles)}
    by_name = {name.casefold(): own for name, own in options.columns.items()}
    groups = tuple(_declared(column, by_name.get(column.name.casefold()), []) for column in source.groups)
    if isinstance(features, Images):
        for name, bounds in columns.items():
            if name != PIXELS or not isinstance(bounds, dict):
                raise InputError(f"columns: images have one entry, written {PIXELS} = {{ min = 0, max = 255 }}")
            _note_outside(PIXELS, features.pixels, bounds, notes)
            features = Images(features.pixels.clip(*_span(features.pixels, bounds)), (bounds["min"], bounds["max"]))
    elif columns:
        names = [*(column.name for column in features), *source.left_out]
        declared = {find_name(names, "entry of [columns]", name): own for name, own in columns.items()}
        kept = (column for column in features if declared.get(column.name) != "ignore")
        features = [own if isinstance(own, Texts) else _declared(own, declared.get(own.name), notes) for own in kept]
        if not features:
            raise InputError("columns: every column is ignored. Keep at least one")
    return replace(source, features=features, labels=labels, notes=notes, target=target, groups=groups)


def _span(pixels: np.ndarray, bounds: dict[str, float]) -> tuple[float, float]:
    return max(bounds["min"], pixels.min().item()), min(bounds["max"], pixels.max().item())


def _declared(column: Numbers | Categories, declaration: Any, notes: list[str]) -> Numbers | Categories:
    if isinstance(column, Numbers) and isinstance(declaration, dict):
        _note_outside(column.name, column.values, declaration, notes)
        return replace(column, bounds=(declaration["min"], declaration["max"]))
    if declaration != "text" and not isinstance(declaration, list):
        return column
    if isinstance(column, Numbers):
        column = categories(TextColumn.of(column.name, [f"{value:.15g}" for value in column.values]))
    if declaration == "text":
        return column
    recoded = _recoded(column, declaration)
    if others := np.count_nonzero(recoded.codes >= len(declaration)):
        notes.append(f"Column {column.name!r} has {others} value(s) outside its list, which count as one other value.")
    return replace(recoded, declared=len(declaration))


def _recoded(column: Categories, listed: Sequence[str | int]) -> Categories:
    """The listed names in their order, and then the others. They are matched as spellings in a file are."""
    names = [str(name) for name in listed]
    together = categories(TextColumn.of(column.name, [*names, *column.names]), frozenset(), _exact(column))
    keys = together.codes.tolist()
    places = {key: place for place, key in enumerate(keys[: len(names)])}
    if len(places) < len(names):
        raise InputError(f'the list for {column.name!r} names one value twice. Keep one, or declare it a "code"')
    for key, name in zip(keys[len(listed) :], column.names, strict=True):
        if places.setdefault(key, len(names)) == len(names):
            names.append(name)
    lookup = np.array([*(places[key] for key in keys[len(listed) :]), -1])
    return replace(column, codes=lookup[column.codes], names=tuple(names), matching=together.matching)


def _exact(column: Categories) -> Matching | None:
    return "exact" if column.matching == "exact" else None


def _note_outside(name: str, values: np.ndarray, bounds: dict[str, float], notes: list[str]) -> None:
    if count := np.count_nonzero((values < bounds["min"]) | (values > bounds["max"])):
        notes.append(f"{count} value(s) of {name!r} were clamped to its bounds, {bounds['min']} and {bounds['max']}.")
