"""What the strongest attacks achieve, against ε."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from reports.estimates import Estimate
from reports.figures.style import GREY, EpsilonAxis, add_legend, panels, plot_estimates
from reports.summary import AttackSummary, Point, Section
from reports.wording import short

Choice = Callable[[Point], AttackSummary | None]
Measure = Callable[[AttackSummary], Estimate | None]


def attack_figure(section: Section) -> Figure | None:
    """What the strongest attack on the final model and the best inversions achieve at each ε."""
    membership = [attack for attack in section.attacks if attack.first.family == "membership"]
    inversions = [attack for attack in section.attacks if attack.first.family == "reconstruction"]
    fpr = section.lowest_fpr
    count = bool(membership) + (fpr is not None) + bool(inversions)
    if not count:
        return None
    figure, axes = panels(count, height=2.4)
    axis = EpsilonAxis(section.epsilons, section.unit)
    if membership:
        _plot(axes[0], section, axis, _on_model, lambda attack: attack.auc)
        axes[0].axhspan(*(membership[0].first.chance_band or (0.5, 0.5)), color=GREY, alpha=0.15, lw=0)
        axes[0].set_title("Membership: AUC")
    if fpr is not None:
        _plot(axes[1], section, axis, _on_model, lambda attack: attack.tpr(fpr))
        axes[1].axhline(fpr, color=GREY, alpha=0.3, linewidth=3, zorder=0)
        axes[1].set_title(f"Found at {fpr * 100:g}% false alarms")
        axes[1].set_ylim(bottom=0)
        axes[1].yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:.3g}%"))
    if inversions:
        _plot_inversions(axes[-1], section, axis, inversions)
    for panel in axes:
        axis.apply(panel)
    add_legend(figure, axes)
    return figure


def _on_model(point: Point) -> AttackSummary | None:
    return point.strongest("final-model")


def _plot_inversions(panel: Axes, section: Section, axis: EpsilonAxis, inversions: list[AttackSummary]) -> None:
    for observer in dict.fromkeys(attack.first.observer for attack in inversions):

        def choose(point: Point, observer: str = observer) -> AttackSummary | None:
            return next((a for a in point.strongest_reconstructions if a.first.observer == observer), None)

        _plot(panel, section, axis, choose, lambda attack: Estimate(attack.recovery or 0))
    panel.axhline(inversions[0].public_guess or 0, color=GREY, linestyle=":", label="guess from public data")
    is_table = inversions[0].first.columns_recovered is not None
    panel.set_title("Values rebuilt" if is_table else "Rebuilding: PSNR in dB")
    panel.set_ylim(bottom=0)
    if is_table:
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _plot(panel: Axes, section: Section, axis: EpsilonAxis, choose: Choice, measure: Measure) -> None:
    for index, series in enumerate(section.series):
        for points in (series.private, [series.plain] if series.plain else []):
            attacks = [(point, attack) for point in points if (attack := choose(point))]
            at = [
                (axis.position(point.epsilon, index, len(section.series)), estimate)
                for point, attack in attacks
                if (estimate := measure(attack))
            ]
            if at:
                is_covered = attacks[0][1].first.covered
                plot_estimates(panel, series, at, "", is_covered, **({} if is_covered else {"linestyle": "none"}))
        plot_estimates(panel, series, [], short(series.name))
