"""Several data sets as one: one for each client, a test file and a public file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from privfed.data.options import Given
from privfed.data.source import Categories, Column, Images, Numbers, Source
from privfed.data.tables.columns import categories
from privfed.data.tables.text_column import TextColumn
from privfed.data.target import as_strata
from privfed.errors import InputError

Content = TypeVar("Content", covariant=True)


@dataclass(frozen=True)
class Part(Generic[Content]):
    """One of several files or data sets that are read as one.

    `field` is the study's key that names it: data, test_data or public_data.
    """

    field: str
    name: str
    content: Content


@dataclass(frozen=True)
class Layout:
    """Where each part's rows lie, once they are laid end to end."""

    parts: Sequence[Part[object]]
    sizes: Sequence[int]

    @property
    def title(self) -> str:
        return ", ".join(self._own) if len(self._own) <= 3 else f"{len(self._own)} files"

    @property
    def rows(self) -> dict[str, slice]:
        ends = np.cumsum(self.sizes).tolist()
        return {part.name: slice(end - size, end) for part, size, end in zip(self.parts, self.sizes, ends, strict=True)}

    @cached_property
    def clients(self) -> Categories | None:
        codes = np.where(self.is_in("data"), np.repeat(np.arange(len(self.sizes)), self.sizes), -1)
        return Categories("file", codes, self._own) if len(self._own) > 1 else None

    def is_in(self, field: str) -> np.ndarray:
        return np.repeat([part.field == field for part in self.parts], self.sizes)

    @property
    def _own(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts if part.field == "data")


def part_names(given: Sequence[Given]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    unnamed = [f"data set {place + 1}" if len(given) > 1 else "your data" for place in range(len(given))]
    texts = (own if isinstance(own, str) else name for own, name in zip(given, unnamed, strict=True))
    paths = [Path(os.path.abspath(Path(text).expanduser())) for text in texts]
    for parts in range(1, max(len(path.parts) for path in paths) + 1):
        if len(set(names := ["/".join(path.parts[-parts:]) for path in paths])) == len(paths):
            return names
    raise InputError(f"data: {max(paths, key=paths.count)} is given twice. Each client and split needs its own rows")


def joined(parts: Sequence[Part[Source]]) -> Source:
    """Classes, clients and persons are matched by name. A test set is kept only if every client has its own."""
    sources = [part.content for part in parts]
    if len(sources) == 1:
        return sources[0]
    layout, notes = (
        Layout(parts, [len(source.labels.codes) for source in sources]),
        [n for s in sources for n in s.notes],
    )
    images = [source.features for source in sources if isinstance(source.features, Images)]
    tables = [source.features for source in sources if isinstance(source.features, list)]
    if images and tables:
        raise InputError("data: some of the files hold images and some hold tables. Give one kind")
    own_tests = [part.content.is_test for part in parts if part.field == "data"]
    is_test, is_public = layout.is_in("test_data"), layout.is_in("public_data")
    if len(tests := [own for own in own_tests if own is not None]) == len(own_tests):
        if is_test.any():
            raise InputError(f"test_data: {layout.title} has its own test set. Remove one of the two")
        is_test[layout.is_in("data")] = np.concatenate(tests)
    targets = [source.target for source in sources if source.target is not None]
    target = _end_to_end(targets) if targets else None
    labels = as_strata(target) if target else _by_name([source.labels for source in sources], layout)
    assert labels is not None
    return Source(
        layout.title,
        _images(images, layout, notes) if images else _table(tables, [part.name for part in parts]),
        labels,
        layout.clients or _by_name([source.clients for source in sources], layout),
        is_test if is_test.any() else None,
        "; ".join(dict.fromkeys(source.credit for source in sources if source.credit)) or None,
        list(dict.fromkeys(notes)),
        is_public if is_public.any() else None,
        _by_name([source.persons for source in sources], layout),
        target=target,
        groups=_groups(parts, layout),
    )


def _end_to_end(columns: Sequence[Numbers]) -> Numbers:
    return Numbers(columns[0].name, np.concatenate([column.values for column in columns]))


def _groups(parts: Sequence[Part[Source]], layout: Layout) -> tuple[Numbers | Categories, ...]:
    first = parts[0]
    for part in parts:
        if len({tuple((own.name.casefold(), type(own)) for own in p.content.groups) for p in (first, part)}) > 1:
            raise InputError(f"group_columns: {first.name} and {part.name} must hold the same arrays of groups")
    found: list[Numbers | Categories | None] = []
    for columns in zip(*(part.content.groups for part in parts), strict=True):
        found.append(_end_to_end(columns) if isinstance(columns[0], Numbers) else _by_name(columns, layout))
    return tuple(column for column in found if column is not None)


def _by_name(columns: Sequence[Categories | None], layout: Layout) -> Categories | None:
    if columns[0] is None:
        return None
    pairs = zip(columns, layout.sizes, strict=True)
    cells = [np.array([*own.names, ""], object)[own.codes] if own else np.full(size, "", object) for own, size in pairs]
    found = categories(TextColumn.of(columns[0].name, np.concatenate(cells)), frozenset({""}))
    return replace(found, stored_as=columns[0].stored_as)


def _table(tables: Sequence[list[Column]], names: Sequence[str]) -> list[Column]:
    for name, table in zip(names, tables, strict=True):
        if len(table) != len(tables[0]):
            raise InputError(f"data: {name} has {len(table)} features, and {names[0]} has {len(tables[0])}")
    columns = ([part for part in parts if isinstance(part, Numbers)] for parts in zip(*tables, strict=True))
    return list(map(_end_to_end, columns))


def _images(sets: Sequence[Images], layout: Layout, notes: list[str]) -> Images:
    ranges = {images.value_range for images in sets} - {None}
    is_alike = len({(images.pixels.shape[1:], images.pixels.dtype) for images in sets}) == 1 and len(ranges) <= 1
    if is_alike and layout.clients is None:
        return Images(np.concatenate([images.pixels for images in sets]), next(iter(ranges), None))
    channels, height, width = np.min([images.pixels.shape[1:] for images in sets], axis=0).tolist()
    if len({images.pixels.shape[1:] for images in sets}) > 1:
        notes.append(f"All images were shrunk to the smallest, {height}×{width} with {channels} channel(s).")
    if not all(images.value_range for images in sets):
        notes.append("The range of each file's pixels was inferred from that whole file.")
    parts = []
    for images in sets:
        pixels = images.unit_pixels()
        pixels = pixels[:, :3].mean(1, keepdims=True) if channels == 1 else pixels[:, :channels]
        parts.append(_shrinking(pixels.shape[2], height) @ pixels @ _shrinking(pixels.shape[3], width).T)
    return Images(np.concatenate(parts), (0, 1))


def _shrinking(side: int, smaller: int) -> np.ndarray:
    """Each new pixel is the mean over the area that it covers."""
    return np.eye(side, dtype=np.float32).repeat(smaller, 0).reshape(smaller, side, side).mean(1)
