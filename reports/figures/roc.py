"""Log-log ROC curves, under the ceiling that the guarantee implies."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from reports.figures.style import GREY, INK, add_legend, colour, log_axis, panels
from reports.results import Curve
from reports.summary import AttackSummary, Point, Series
from reports.wording import OBSERVERS, epsilon_label

_COLUMNS = 4
_DASHES = {"final-model": "-", "participant": "-.", "server": "--"}
_RATES = {1e-5: "0.001%", 1e-3: "0.1%", 0.01: "1%", 0.1: "10%", 1: "100%"}


def roc_figure(series: Series, labelled: bool = True) -> Figure | None:
    """Each observer's strongest membership attack on one method, at each ε."""
    points = [point for point in series.points if point.family("membership")]
    if not points:
        return None
    figure, axes = panels(len(points), height=2.3, columns=_COLUMNS, sharex=True, sharey=True)
    lowest = min([0.1, *(a.roc.fpr[0] for point in points for a in point.family("membership") if a.roc)])
    axes[0].set(xscale="log", yscale="log", xlim=(lowest, 1.5), ylim=(lowest, 1.1), ylabel="members found")
    for axis in (axes[0].xaxis, axes[0].yaxis):
        log_axis(axis, {rate: label for rate, label in _RATES.items() if rate >= lowest})
    for panel, point in zip(axes, points, strict=True):
        attacks = [attack for observer in _DASHES if (attack := point.strongest(observer))]
        for attack in attacks:
            if curve := attack.roc:
                observer, is_outside = attack.first.observer, series.private and not _is_covered(series, attack)
                label = OBSERVERS[observer] + " (outside the guarantee)" * bool(is_outside)
                tpr = [max(value, lowest / 10) for value in curve.tpr]
                panel.plot(curve.fpr, tpr, _DASHES[observer], color=colour(series), linewidth=1.1, label=label)
        if ceiling := _ceiling(series, point, attacks):
            label = f"ceiling that the ε {'would set' if series.flaw in ('refuted', 'only claimed') else 'sets'}"
            panel.plot(ceiling.fpr, ceiling.tpr, color=INK, linewidth=1, label=label)
        panel.plot([lowest, 1], [lowest, 1], color=GREY, linestyle=":", linewidth=1, label="guessing")
        panel.set(xlabel="false alarms", title=epsilon_label(point) if labelled else "")
        panel.tick_params(labelsize=7)
    legend = add_legend(figure, axes)
    if len(axes) <= _COLUMNS:
        _lay_out_row(figure, axes, max(len(label) for rate, label in _RATES.items() if rate >= lowest), legend)
    return figure


def _lay_out_row(figure: Figure, axes: list[Axes], longest_tick: int, legend: float) -> None:
    """By margins in inches. A report has many of these figures, and measuring their few labels is slow."""
    (width, height), ticks = figure.get_size_inches(), 0.18 + 0.063 * longest_tick
    left, right, gap, bottom, top = ticks + 0.18, 0.08, 0.17, legend + 0.57, 0.22
    each, tall = (width - left - right + gap) / len(axes) - gap, height - bottom - top
    figure.set_layout_engine(None)
    for place, panel in enumerate(axes):
        panel.set_position(((left + place * (each + gap)) / width, bottom / height, each / width, tall / height))
        panel.xaxis.set_label_coords(0.5, -0.25 / tall)
    axes[0].yaxis.set_label_coords(-ticks / each, 0.5)


def _is_covered(series: Series, attack: AttackSummary) -> bool:
    seen = (own.first for point in series.private for own in point.family("membership"))
    return all(own.covered for own in seen if (own.name, own.observer) == (attack.first.name, attack.first.observer))


def _ceiling(series: Series, point: Point, attacks: list[AttackSummary]) -> Curve | None:
    """The mechanism's own curve, if it is for a record as these attacks are. A client's would be too low for one."""
    covered = [attack.first for attack in attacks if attack.first.covered]
    if covered and point.first.privacy == "record" and (bound := series.bound(point)) and bound.curve:
        return Curve(fpr=[fpr for fpr, _ in bound.curve], tpr=[tpr for _, tpr in bound.curve])
    return covered[0].roc_ceiling if covered else None
