"""Utility against ε."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reports.figures.style import GREY, NARROW, EpsilonAxis, add_legend, plot_estimates, score_axis
from reports.summary import Point, Section, Series
from reports.wording import capital, short

MOST_SERIES = 6


def utility_figure(section: Section, most: int | None = MOST_SERIES) -> Figure:
    """The headline metric of the `most` best methods, and of training alone and of guessing. The lead is bold."""
    figure = Figure((NARROW, 2.8), layout="constrained")
    axes, axis, shown = figure.subplots(), EpsilonAxis(section.epsilons, section.unit), section.ranked[:most]
    for index, series in enumerate(shown):
        style = {"linewidth": 2.2, "markersize": 5.5, "zorder": 3} if series is section.lead else {"linewidth": 0.9}
        for points in filter(None, (series.private, [series.plain] if series.plain else [])):
            at = [(axis.position(p.epsilon, index, len(shown)), score) for p in points if (score := p.utility())]
            label = _label(series) if points[0] is series.points[0] else ""
            plot_estimates(axes, series, at, label, points[0].is_private and not series.flaw, **style)
    _reference(
        axes, section.local, "alone, on all test rows" if section.data.tests_by_client else "alone, no DP", (0, (5, 3))
    )
    _reference(axes, section.public, "public data only", "-.")
    if section.baseline:
        axes.axhline(section.baseline.mean, color=GREY, linestyle=":", linewidth=1, label="guessing", zorder=1)
    axes.set_title(capital(section.metric.label) + ("" if section.metric.higher_is_better else " (lower is better)"))
    axis.apply(axes, most_labels=8)
    score_axis(axes, section.metric)
    add_legend(figure, [axes])
    return figure


def _label(series: Series) -> str:
    flaw = "audit: refuted" if series.verdict == "refuted" else series.flaw
    return short(series.name) + (f", {flaw}" if flaw else "")


def _reference(axes: Axes, point: Point | None, label: str, dashes: object) -> None:
    if point and (score := point.utility()):
        axes.axhline(score.mean, color=GREY, linestyle=dashes, linewidth=0.9, label=label, zorder=1)
