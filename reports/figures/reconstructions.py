"""Rows of images at each ε: reconstructions beside their originals, and synthetic records."""

import base64
import io

import numpy as np
from matplotlib import image
from matplotlib.figure import Figure

from reports.figures.style import NARROW
from reports.results import Data
from reports.summary import Series
from reports.wording import epsilon_label, recovery

_GAP = 0.08


def encode_images(images: np.ndarray) -> str:
    """Images [count, channels, height, width] with values from 0 to 1, side by side as a base64 PNG."""
    strip = np.concatenate(list(images), axis=2).transpose(1, 2, 0)
    rgb = strip if strip.shape[2] == 3 else strip.mean(2, keepdims=True).repeat(3, axis=2)
    buffer = io.BytesIO()
    image.imsave(buffer, np.ascontiguousarray((rgb * 255).round().astype(np.uint8)), format="png")
    return base64.b64encode(buffer.getvalue()).decode()


def reconstruction_figure(series: Series, data: Data) -> Figure | None:
    """The victims' images, and what inversion rebuilt of them at each ε."""
    shown = series.reconstructions_with("samples")
    if not shown or not isinstance(data.originals, str):
        return None
    rows = [("Originals", data.originals)]
    for point, attack in shown:
        outside = "\noutside the guarantee" if point is not series.plain and not attack.first.covered else ""
        score = f"{attack.first.name}, {recovery(attack, attack.first.psnr)}"
        rows.append((f"{epsilon_label(point)}, {attack.first.observer}\n{score}{outside}", str(attack.first.samples)))
    return _strips(rows, data)


def synthetic_figure(series: Series, data: Data) -> Figure | None:
    """A few of the synthetic images that a method sent at each ε."""
    rows = []
    for point in reversed(series.points):
        if (shown := point.first.synthetic) and isinstance(shown.samples, str):
            outside = "\noutside the guarantee" if point is not series.plain and not shown.covered else ""
            rows.append((f"{epsilon_label(point)}, {shown.observer}{outside}", shown.samples))
    return _strips(rows, data) if rows else None


def extraction_figure(series: Series, data: Data, labelled: bool = True) -> Figure | None:
    """Images that were extracted from batches or shared sets, beside the records that they are nearest to."""
    pairs = [(point, attack) for point in reversed(series.points) for attack in point.family("extraction")]
    rows, last = [], None
    for point, attack in sorted(pairs, key=lambda pair: pair[1].first.name):
        found = attack.first
        if isinstance(found.samples, str):
            if isinstance(found.originals, str) and found.originals != last:
                rows.append(("Originals", found.originals))
            outside = "\noutside the guarantee" if point is not series.plain and not found.covered else ""
            title = f"{epsilon_label(point)}, {found.name}" if labelled else found.name
            score = recovery(attack, found.psnr) + ", by a participant" * (found.observer == "participant")
            rows.append((f"{title}\n{score}{outside}", found.samples))
            last = found.originals
    return _strips(rows, data) if rows else None


def _strips(rows: list[tuple[str, str]], data: Data) -> Figure:
    """Each strip as one image, since drawing an image takes as long whatever its size."""
    figure = Figure((NARROW * 1.2, 0.5 * len(rows)))
    panel = figure.add_axes((0.31, 0, 0.69, 1))
    panel.set_axis_off()
    most = 1
    for row, (label, encoded) in enumerate(rows):
        strip = image.imread(io.BytesIO(base64.b64decode(encoded)), format="png")
        count = strip.shape[1] // data.input_shape[-1]
        most = max(most, count)
        panel.imshow(strip, extent=(0, count, row + 1 - _GAP / 2, row + _GAP / 2), interpolation="none")
        panel.text(-0.1, row + 0.5, label, ha="right", va="center", fontsize=8.5)
    panel.vlines(range(1, most), 0, len(rows), "white", linewidth=2.5)
    panel.set(xlim=(0, most), ylim=(len(rows), 0), anchor="W")
    return figure
