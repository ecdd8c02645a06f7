"""One data set for each client, joined into one source."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from privfed.data.columns import MISSING_LABEL, categories
from privfed.data.delimited import TextColumn
from privfed.data.source import Categories, Images, Numbers, Source
from privfed.errors import InputError


def client_names(files: Sequence[str]) -> tuple[str, ...]:
    """The shortest ends of the paths that tell them apart."""
    paths = [Path(file).expanduser().absolute() for file in files]
    for parts in range(1, max(len(path.parts) for path in paths) + 1):
        if len(set(names := tuple("/".join(path.parts[-parts:]) for path in paths))) == len(paths):
            return names
    raise InputError(f"data: {max(files, key=files.count)} is given twice. Each client needs its own rows")


def by_file(names: Sequence[str], sizes: Sequence[int]) -> Categories:
    return Categories("file", np.repeat(np.arange(len(sizes)), sizes), tuple(names))


def joined(sources: Sequence[Source], names: Sequence[str]) -> Source:
    """Classes are matched by name. A test set is kept only if every source has its own."""
    notes: list[str] = []
    images = [source.features for source in sources if isinstance(source.features, Images)]
    tables = [source.features for source in sources if isinstance(source.features, list)]
    if images and tables:
        raise InputError("data: some of the files hold images and some hold tables. Give one kind")
    labels = np.concatenate([np.array(source.labels.names, dtype=object)[source.labels.codes] for source in sources])
    tests = [source.is_test for source in sources if source.is_test is not None]
    return Source(
        ", ".join(names) if len(names) <= 3 else f"{len(names)} files",
        _images(images, notes) if images else _table(tables, names),
        categories(TextColumn.of(sources[0].labels.name, labels, np.arange(len(labels))), MISSING_LABEL),
        by_file(names, [len(source.labels.codes) for source in sources]),
        np.concatenate(tests) if len(tests) == len(sources) else None,
        "; ".join(dict.fromkeys(source.credit for source in sources if source.credit)) or None,
        notes,
    )


def _table(tables: Sequence[list[Numbers | Categories]], names: Sequence[str]) -> list[Numbers | Categories]:
    for name, table in zip(names, tables, strict=True):
        if len(table) != len(tables[0]):
            raise InputError(f"data: {name} has {len(table)} features, and {names[0]} has {len(tables[0])}")
    columns = ([part for part in parts if isinstance(part, Numbers)] for parts in zip(*tables, strict=True))
    return [Numbers(parts[0].name, np.concatenate([part.values for part in parts])) for parts in columns]


def _images(sets: Sequence[Images], notes: list[str]) -> Images:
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
