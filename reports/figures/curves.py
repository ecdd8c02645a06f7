"""Utility against rounds and against bytes, and the training loss."""

import math
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from reports.convergence import common_level, mean_curve, runs_at
from reports.figures.style import GREY, add_legend, bytes_axis, panels, plot_line, score_axis
from reports.metrics import METRICS
from reports.summary import Section
from reports.wording import at_epsilons, short


class _Panel(NamedTuple):
    x: str
    y: str
    label: str


def curve_figure(section: Section) -> Figure | None:
    """A row of panels for the lead method's focus and one without DP, or nothing if no run was scored on the way."""
    epsilons = [at for at in dict.fromkeys((section.lead.focus.epsilon, math.inf)) if runs_at(section, at)]
    curves = [mean_curve(point) for at in epsilons for _, point in runs_at(section, at)]
    if all(len(curve) < 2 for curve in curves):
        return None
    kinds = [
        _Panel("round", "score", section.metric.label),
        _Panel("bytes_sent", "score", section.metric.label),
        _Panel("round", "own_accuracy", "accuracy on own data"),
        _Panel("round", "training_loss", "training loss"),
    ]
    points = [own for curve in curves for own in curve]
    kinds = [kind for kind in kinds if any(getattr(p, kind.x) and getattr(p, kind.y) is not None for p in points)]
    if not kinds:
        return None
    figure, axes = panels(len(kinds) * len(epsilons), height=2.4, columns=len(kinds) if len(kinds) < 4 else 2)
    for place, panel in enumerate(axes):
        row, column = divmod(place, len(kinds))
        _draw(panel, section, epsilons[row], kinds[column])
        if kinds[column].x == "bytes_sent":
            bytes_axis(panel, [own.bytes_sent for own in points if own.bytes_sent])
            panel.set_ylim(axes[place - 1].get_ylim())
    add_legend(figure, axes[::-1])  # so that the markers are those of the first row
    return figure


def _draw(axes: Axes, section: Section, epsilon: float, kind: _Panel) -> None:
    for series, point in runs_at(section, epsilon):
        pairs = ((getattr(own, kind.x), getattr(own, kind.y)) for own in mean_curve(point))
        if at := [(x, y) for x, y in pairs if y is not None and (x or kind.x == "round")]:
            plot_line(axes, series, at, short(series.name), point.is_private and not series.flaw)
    if not axes.lines:
        axes.text(0.5, 0.5, "not scored", color=GREY, ha="center", transform=axes.transAxes)
    if kind.y == "score" and (level := common_level(section, epsilon)) is not None:
        axes.axhline(level, color=GREY, linestyle=":", linewidth=1, label="common level", zorder=1)
    if kind.y == "training_loss":
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.set_ylim(bottom=0)
    else:
        score_axis(axes, section.metric if kind.y == "score" else METRICS["accuracy"])
    if kind.x == "round":
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
        axes.set_xlabel("rounds")
        axes.set_xlim(left=0)
    axes.set(title=at_epsilons((epsilon,)), ylabel=kind.label)
    axes.grid(axis="y")
