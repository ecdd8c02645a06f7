"""Domain shift by image corruptions: each client's rows get one, written as NAME:SEVERITY."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from privfed.data.source import Categories, Images, Source
from privfed.errors import InputError, unknown

SEVERITIES = {
    "noise": (0.08, 0.15, 0.25, 0.38, 0.5),  # standard deviation, for pixels from 0 to 1
    "blur": (0.04, 0.07, 0.1, 0.14, 0.2),  # standard deviation, as a share of the side
    "contrast": (0.6, 0.4, 0.25, 0.15, 0.08),  # factor, around the image's mean
    "rotation": (15, 30, 45, 60, 90),  # degrees
}
DEFAULT = ("none", "noise:4", "blur:4", "contrast:4", "rotation:4")


def corrupted(
    source: Source, corruptions: Sequence[str], clients: int | None, generator: np.random.Generator
) -> Source:
    """Rows of every split are dealt out evenly by class, so each client has test rows from its own domain."""
    if not isinstance(source.features, Images):
        raise InputError("corruptions apply to images. For tables, give one file for each client, or a client_column")
    parsed, count = list(map(_parsed, corruptions)), clients or len(corruptions)
    rows = generator.permutation(len(source.labels.codes))
    if not len(corruptions) <= count <= len(rows) // 2:
        raise InputError(
            f"clients must be from {len(corruptions)}, one for each corruption, to {len(rows) // 2}, not {count}"
        )
    owners = np.empty(len(rows), dtype=np.int64)
    owners[rows[np.argsort(source.labels.codes[rows], kind="stable")]] = np.arange(len(rows)) % count
    pixels = source.features.unit_pixels()
    for index, (name, strength) in enumerate(parsed):
        own = owners % len(parsed) == index
        pixels[own] = _apply(pixels[own], name, strength, generator).clip(0, 1)
    names = tuple(f"{client + 1} ({corruptions[client % len(parsed)]})" for client in range(count))
    inferred = [] if source.features.value_range else ["The pixels' range was inferred from the whole file."]
    domains = Categories("domain", owners, names)
    return replace(source, features=Images(pixels, (0, 1)), clients=domains, notes=[*source.notes, *inferred])


def _parsed(text: str) -> tuple[str, float]:
    name, _, severity = text.partition(":")
    if text == "none":
        return name, 0
    if name not in SEVERITIES:
        raise unknown("corruption", name, ["none", *SEVERITIES])
    if severity not in tuple("12345"):
        raise InputError(f"corruptions: give {text!r} a severity from 1 to 5, as in '{name}:3'")
    return name, SEVERITIES[name][int(severity) - 1]


def _apply(images: np.ndarray, name: str, strength: float, generator: np.random.Generator) -> np.ndarray:
    if name == "noise":
        return images + strength * generator.standard_normal(images.shape, dtype=np.float32)
    if name == "blur":
        return ndimage.gaussian_filter(images, (0, 0, *(strength * side for side in images.shape[2:])))
    if name == "contrast":
        mean = images.mean((1, 2, 3), keepdims=True)
        return mean + strength * (images - mean)
    return ndimage.rotate(images, strength, axes=(3, 2), reshape=False, order=1) if name == "rotation" else images
