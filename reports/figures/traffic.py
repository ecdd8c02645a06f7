"""Accuracy against bytes sent."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from reports.figures.style import GREY, add_legend, panels, plot_estimates
from reports.summary import Section
from reports.wording import size


def traffic_figure(section: Section) -> Figure | None:
    """Accuracy against bytes sent, or nothing for a single method, whose bytes hardly change with ε."""
    sending = [
        (index, series) for index, series in enumerate(section.series) if all(p.bytes_sent for p in series.points)
    ]
    if len(sending) < 2:
        return None
    epsilons = [*section.epsilons[-3:], float("inf")]
    figure, axes = panels(len(epsilons), height=2.8, sharex=True, sharey=True)
    for panel, epsilon in zip(axes, epsilons, strict=True):
        for index, series in sending:
            for point in (point for point in series.points if point.epsilon == epsilon):
                label = series.name if point is series.points[0] or point is not series.plain else ""
                covered = point.first.model_covered or not series.private
                plot_estimates(panel, [point.bytes_sent], [point.utility()], index, label, covered)
        panel.set(title="no DP" if epsilon == epsilons[-1] else f"ε = {epsilon:g}", xscale="log", xlabel="bytes sent")
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: size(value)))
        panel.xaxis.set_minor_formatter(FuncFormatter(lambda *_: ""))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        panel.grid(axis="y", linewidth=0.4, alpha=0.5, color=GREY)
    low, high = axes[0].get_xlim()
    axes[0].set_xlim(low / 4, high * 4)
    axes[0].set_ylabel("accuracy")
    add_legend(figure, axes, columns=6)
    return figure
