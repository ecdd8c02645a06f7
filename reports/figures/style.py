"""What all figures share."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from reports.summary import Estimate

WIDTH = 7.2
GREY = "#666666"
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")  # Okabe and Ito
_MARKERS = "os^DvP<X>"
_SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "svg.hashsalt": "privfed",
    "text.parse_math": False,  # users' names are text
}


@contextmanager
def paper_style() -> Iterator[None]:
    """A context in which figures get the report's fonts and lines."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def colour(index: int) -> str:
    """The colour of a series."""
    return _COLOURS[index % len(_COLOURS)]


def panels(count: int, height: float = 2.7, columns: int = 4, **options: Any) -> tuple[Figure, list[Axes]]:
    """A figure with its axes side by side."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure((min(WIDTH, 1.2 + 3 * columns), 0.5 + (height - 0.5) * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for unused in axes[count:]:
        unused.remove()
    return figure, axes[:count]


class EpsilonAxis:
    """A logarithmic axis of ε, with "no DP" set apart on the right."""

    def __init__(self, epsilons: Sequence[float], unit: str) -> None:
        self._epsilons = list(epsilons)
        self._unit = unit
        self._step = max(2.0, (epsilons[-1] / epsilons[0]) ** 0.4) if epsilons else 2.0
        self.no_dp = epsilons[-1] * self._step if epsilons else 1.0

    def position(self, epsilon: float, series: int = 0, of: int = 1) -> float:
        """Series are nudged apart, so that their intervals don't hide each other."""
        return min(epsilon, self.no_dp) * self._step ** (0.3 * (series - (of - 1) / 2) / max(of, 3))

    def apply(self, axes: Axes) -> None:
        ticks = [*self._epsilons, self.no_dp]
        axes.set_xscale("log")
        axes.set_xticks(ticks, [*(f"{epsilon:g}" for epsilon in self._epsilons), "no DP"])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlim(ticks[0] / self._step**0.35, ticks[-1] * self._step**0.35)
        axes.set_xlabel(f"ε for one {self._unit}" if self._epsilons else "")
        axes.grid(axis="y", linewidth=0.4, alpha=0.5)


def plot_estimates(
    axes: Axes, xs: Sequence[float], estimates: Sequence[Estimate], series: int, label: str, covered: bool = True
) -> None:
    """Markers with their intervals; hollow where no guarantee covers them."""
    means = [estimate.mean for estimate in estimates]
    spans = [estimate.interval or (estimate.mean, estimate.mean) for estimate in estimates]
    axes.vlines(xs, [low for low, _ in spans], [high for _, high in spans], colour(series), linewidth=0.9)
    axes.plot(
        xs,
        means,
        color=colour(series),
        marker=_MARKERS[series % len(_MARKERS)],
        markerfacecolor=colour(series) if covered else "white",
        linestyle="-" if covered else "-.",
        label=label,
    )


def add_legend(figure: Figure, axes: Sequence[Axes], columns: int = 4) -> None:
    """Give a figure one legend for all its axes."""
    pairs = (zip(*panel.get_legend_handles_labels(), strict=True) for panel in axes)
    entries = {label: handle for pair in pairs for handle, label in pair}
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns if len(axes) > 1 else 2)


def export(figure: Figure) -> dict[str, bytes]:
    """The figure in each format, without dates, so that the same results give the same files."""
    files = {}
    for suffix, metadata in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, metadata=metadata)
        files[suffix] = buffer.getvalue()
        figure.set_layout_engine("none")  # laying it out again would take as long as drawing it
    return files
