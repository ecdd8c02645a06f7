"""How a file was read, for its owner to check."""

from typing import Any

import numpy as np

from privfed.data.groups import groups_of, is_cut
from privfed.data.source import Categories, Column, Images, Numbers, Source, Texts


def describe(source: Source) -> dict[str, Any]:
    """A summary of a source's rows, classes, clients and columns, as plain values for JSON."""
    features = [source.features] if isinstance(source.features, Images) else source.features
    return {
        "rows": len(source.labels.codes),
        "label": source.labels.name,
        "classes": list(source.labels.names),
        "class_counts": np.bincount(source.labels.codes).tolist() if source.target is None else [],
        "task": "classification" if source.target is None else "regression",
        "target": None if source.target is None else _column(source.target)[-1],
        "groups": _groups(source),
        "clients": None if source.clients is None else list(source.clients.names),
        "persons": None if source.persons is None else len(source.persons.names),
        "test_rows": None if source.is_test is None else int(source.is_test.sum()),
        "left_out": list(source.left_out),
        "columns": [dict(zip(("name", "kind", "missing", "summary"), _column(f), strict=True)) for f in features],
        "notes": source.notes,
    }


def _groups(source: Source) -> dict[str, str]:
    """Ranges are not named, since only a run draws the public split that they are cut by."""
    groups = groups_of(source, np.arange(len(source.labels.codes)))
    return {
        group.name: "cut into ranges by the public split"
        if isinstance(column, Numbers) and is_cut(column) and column.bounds is None
        else _column(group)[-1]
        for column, group in zip(source.groups, groups, strict=True)
    }


def _column(feature: Images | Column) -> tuple[str, str, int, str]:
    if isinstance(feature, Texts):
        lengths = np.array([len(text) for text in feature.values])[feature.codes]
        return feature.name, "free text", int((lengths == 0).sum()), f"median length {np.median(lengths):g} characters"
    if isinstance(feature, Images):
        pixels = feature.pixels
        return (
            "pixels",
            "image",
            0,
            f"{'×'.join(map(str, pixels.shape[1:]))}, from {pixels.min():g} to {pixels.max():g}",
        )
    if isinstance(feature, Categories):
        shown = ", ".join(feature.names[:4]) + (", …" if len(feature.names) > 4 else "")
        return feature.name, "text", int((feature.codes < 0).sum()), f"{len(feature.names)} categories: {shown}"
    present = feature.values[~np.isnan(feature.values)]
    summary = f"from {present.min():g} to {present.max():g}, median {np.median(present):g}" if len(present) else "none"
    return feature.name, "numeric", len(feature.values) - len(present), summary
