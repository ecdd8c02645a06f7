"""What all figures share."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from reports.estimates import Estimate
from reports.figures.fonts import use_small_fonts
from reports.metrics import Metric
from reports.summary import Series
from reports.wording import size

WIDTH = 7.2
NARROW = 4.7  # still legible on a phone
INK = "#1c2229"
GREY = "#59636e"
# Okabe and Ito's colours, and then two of Tol's.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#332288", "#882255")
_DASHES = ("-", "--", ":", "-.")
_MARKERS = "os^DvP<X>"
_SETTINGS: Any = {
    "font.size": 9,
    "font.sans-serif": ["Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # or each drawing measures the axes to place it
    "axes.titleweight": "bold",
    "axes.edgecolor": GREY,
    "grid.color": "#e3e7eb",
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 4,
    "pdf.fonttype": 42,
    "ps.fonttype": 42,  # matplotlib 3.11 reads this one for PDF too, and would embed a font twice
    "svg.fonttype": "none",
    "svg.hashsalt": "privfed",
    "text.parse_math": False,  # users' names are text
}


@contextmanager
def paper_style() -> Iterator[None]:
    """A context in which figures get the report's fonts and lines."""
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def colour(series: Series) -> str:
    """The colour of a series' method, in every figure and table."""
    return _COLOURS[series.hue % len(_COLOURS)]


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
    """An axis with each ε in order and "no DP" after them. They are evenly spaced, so that no labels collide."""

    def __init__(self, epsilons: Sequence[float], unit: str) -> None:
        self._epsilons = [*epsilons, math.inf]
        self._unit = unit

    def position(self, epsilon: float, series: int = 0, of: int = 1) -> float:
        """Series are nudged apart, so that their intervals don't hide each other."""
        return self._epsilons.index(epsilon) + 0.45 * (series - (of - 1) / 2) / max(of, 3)

    def apply(self, axes: Axes, most_labels: int = 4) -> None:
        count = len(self._epsilons)
        ticks = range(count - 1, -1, -math.ceil(count / most_labels))
        axes.set_xticks(ticks, [f"{self._epsilons[tick]:.3g}".replace("inf", "no DP") for tick in ticks])
        axes.set(xlim=(-0.45, count - 0.55), xlabel=f"ε for one {self._unit}" if count > 1 else "")
        axes.grid(axis="y")


def score_axis(axes: Axes, metric: Metric) -> None:
    """Make the vertical axis a metric's."""
    scale, unit = (100, "%") if metric.is_share else (1, "")
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{round(value * scale, 12):,g}{unit}"))


def log_axis(axis: Axis, ticks: dict[float, str]) -> None:
    """Give a logarithmic axis these ticks alone. Minor ones take most of the time that a figure is drawn in."""
    axis.set_ticks(list(ticks), list(ticks.values()))
    axis.set_minor_locator(NullLocator())


def bytes_axis(axes: Axes, sizes: Sequence[float]) -> None:
    """Make the horizontal axis a logarithmic one of bytes, with room for these sizes."""
    low, high = math.floor(math.log10(min(sizes)) - 0.1), math.ceil(math.log10(max(sizes)) + 0.1)
    axes.set(xscale="log", xlabel="bytes sent", xlim=(10**low, 10**high))
    powers = range(low, high, 1 + (high - low) // 5)
    log_axis(axes.xaxis, {10**power: size(10**power) for power in powers})


def plot_estimates(
    axes: Axes, series: Series, at: Sequence[tuple[float, Estimate]], label: str, covered: bool = True, **style: Any
) -> None:
    """Markers with their intervals; hollow where no guarantee covers them."""
    xs, spans = [x for x, _ in at], [own.interval or (own.mean, own.mean) for _, own in at]
    style = {"color": colour(series), "linestyle": _DASHES[series.form % len(_DASHES)], **style}
    axes.vlines(xs, [low for low, _ in spans], [high for _, high in spans], style["color"], linewidth=0.9)
    marker, face = _MARKERS[series.hue % len(_MARKERS)], style["color"] if covered else "white"
    axes.plot(xs, [own.mean for _, own in at], marker=marker, markerfacecolor=face, label=label, **style)


def plot_line(axes: Axes, series: Series, at: Sequence[tuple[float, float]], label: str, covered: bool = True) -> None:
    """A thin line with small markers, and a large one at its end, which is hollow where no guarantee covers it."""
    xs, ys, marker = [x for x, _ in at], [y for _, y in at], _MARKERS[series.hue % len(_MARKERS)]
    style: Any = {"color": colour(series), "linestyle": _DASHES[series.form % len(_DASHES)], "linewidth": 1}
    axes.plot(xs, ys, marker=".", markersize=3, **style)
    face = style["color"] if covered else "white"
    axes.plot(xs[-1:], ys[-1:], marker=marker, markerfacecolor=face, label=label, zorder=3, **style)


def add_legend(figure: Figure, axes: Sequence[Axes]) -> float:
    """One legend below all panels, in as many columns as fit. The figure grows by its height, which is returned."""
    lines = (line for panel in axes for line in panel.lines)
    entries = {label: line for line in lines if (label := str(line.get_label())) and not label.startswith("_child")}
    if not entries:
        return 0
    columns = max(1, int(figure.get_figwidth() / (0.45 + 0.062 * max(map(len, entries)))))
    figure.legend(entries.values(), entries, loc="outside lower left", ncols=columns, fontsize=8.5, columnspacing=1)
    height = 0.18 * math.ceil(len(entries) / columns)
    figure.set_figheight(figure.get_figheight() + height)
    return height


def export(figure: Figure) -> dict[str, bytes]:
    """The figure in each format, without dates, so that the same results give the same files."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis) if not axis.get_label_text()):
        axis.set_label_coords(0, 0)  # or every drawing measures the ticks again, to place an empty label
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)  # with any engine, saving draws the figure twice
    files = {}
    for suffix, metadata in (("svg", {"Date": None}), ("pdf", {"CreationDate": None})):
        if suffix == "pdf":
            use_small_fonts(figure)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=suffix, metadata=metadata)
        files[suffix] = buffer.getvalue()
    return files
