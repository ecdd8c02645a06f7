"""Utility against bytes sent."""

import math

from matplotlib.figure import Figure

from reports.figures.style import add_legend, bytes_axis, panels, plot_estimates, score_axis
from reports.summary import Section
from reports.wording import at_epsilons, short


def traffic_figure(section: Section) -> Figure | None:
    """The headline metric against bytes sent, or nothing for one method, whose bytes hardly change with ε."""
    sending = [series for series in section.series if all(point.mean("bytes_sent") for point in series.points)]
    if len(sending) < 2:
        return None
    epsilons = list(dict.fromkeys((section.lead.focus.epsilon, math.inf)))
    figure, axes = panels(len(epsilons), height=2.4, sharex=True, sharey=True)
    sizes = [point.mean("bytes_sent") or 1 for series in sending for point in series.points]
    for panel, epsilon in zip(axes, epsilons, strict=True):
        for series in sending:
            plot_estimates(panel, series, [], short(series.name))
            for point in (point for point in series.points if point.epsilon == epsilon):
                at = [(point.mean("bytes_sent") or 1, score)] if (score := point.utility()) else []
                plot_estimates(panel, series, at, "", point.is_private and not series.flaw)
        panel.set_title(at_epsilons((epsilon,)))
        bytes_axis(panel, sizes)
        score_axis(panel, section.metric)
        panel.grid(axis="y")
    axes[0].set_ylabel(section.metric.label)
    add_legend(figure, axes)
    return figure
