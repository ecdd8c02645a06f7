"""Log-log ROC curves, under the ceiling that the guarantee implies."""

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from reports.figures.style import GREY, add_legend, colour, panels
from reports.summary import Series
from reports.wording import attack_name, epsilon_label


def roc_figure(series: Series, labelled: bool = True) -> Figure | None:
    """The ROC curves of one method's strongest membership attacks, at each ε."""
    points = [point for point in series.points if point.family("membership")]
    if not points:
        return None
    strongest = (p.strongest(observer) for observer in ("final-model", "participant", "server") for p in points)
    shown = list(dict.fromkeys((attack.first.name, attack.first.observer) for attack in strongest if attack))
    figure, axes = panels(len(points), height=2.9, sharex=True, sharey=True)
    for panel, point in zip(axes, points, strict=True):
        attacks = [
            attack for attack in point.family("membership") if (attack.first.name, attack.first.observer) in shown
        ]
        lowest = min([0.1, *(attack.roc.fpr[0] for attack in attacks if attack.roc)])
        for attack in attacks:
            index = shown.index((attack.first.name, attack.first.observer))
            if curve := attack.roc:
                tpr = [max(value, lowest / 10) for value in curve.tpr]
                observer = attack.first.observer
                label = attack_name(attack) + ("" if observer == "final-model" else f" ({observer})")
                is_outside = point is not series.plain and not attack.first.covered
                panel.plot(curve.fpr, tpr, "-." if is_outside else "-", color=colour(index), linewidth=1, label=label)
        if ceiling := attacks[0].first.roc_ceiling:
            panel.plot(ceiling.fpr, ceiling.tpr, color="black", linewidth=1, linestyle="--", label="ceiling")
            panel.fill_between(ceiling.fpr, ceiling.tpr, 1, color=GREY, alpha=0.15, lw=0, label="ruled out by ε")
        panel.plot([lowest, 1], [lowest, 1], color=GREY, linestyle=":", linewidth=1, label="chance")
        outside = "" if attacks[0].first.covered or point is series.plain else "\n(outside the guarantee)"
        panel.set(xscale="log", yscale="log", xlim=(lowest, 1), ylim=(lowest, 1.1), xlabel="False-positive rate")
        panel.set_title(epsilon_label(point) + outside if labelled else "")
        for axis in (panel.xaxis, panel.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:g}%"))
            axis.set_minor_formatter(NullFormatter())
        panel.tick_params(labelsize=7)
    axes[0].set_ylabel("True-positive rate")
    add_legend(figure, axes, columns=3)
    return figure
