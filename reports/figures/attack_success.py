"""What the strongest attacks achieve, against ε."""

from collections.abc import Callable

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from reports.figures.style import GREY, EpsilonAxis, add_legend, panels, plot_estimates
from reports.summary import AttackSummary, Estimate, Point, Section

Choice = Callable[[Point], AttackSummary | None]
Measure = Callable[[AttackSummary], Estimate | None]


def attack_figure(section: Section) -> Figure | None:
    """The success of the strongest attacks against ε."""
    membership = [attack for attack in section.attacks if attack.first.family == "membership"]
    inversions = [attack for attack in section.attacks if attack.first.family == "reconstruction"]
    fpr = section.lowest_fpr
    count = bool(membership) + (fpr is not None) + bool(inversions)
    if not count:
        return None
    figure, axes = panels(count, height=2.9)
    axis = EpsilonAxis(section.epsilons, section.unit)
    if membership:
        _plot(axes[0], section, axis, lambda point: point.strongest_membership, lambda attack: attack.auc)
        axes[0].axhspan(*(membership[0].first.chance_band or (0.5, 0.5)), color=GREY, alpha=0.15, lw=0, label="chance")
        axes[0].set_title("Membership: AUC")
    if fpr is not None:
        _plot(axes[1], section, axis, lambda point: point.strongest_membership, lambda attack: attack.tpr(fpr))
        axes[1].axhline(fpr, color=GREY, alpha=0.3, linewidth=3, zorder=0)
        axes[1].set_title(f"Membership: TPR at {fpr * 100:g}% FPR")
        axes[1].set_ylim(bottom=0)
        axes[1].yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value * 100:.3g}%"))
        axes[1].yaxis.set_minor_formatter(NullFormatter())
    if inversions:
        _plot_inversions(axes[-1], section, axis, inversions)
    for panel in axes:
        axis.apply(panel)
    add_legend(figure, axes, columns=3)
    return figure


def _plot_inversions(panel: Axes, section: Section, axis: EpsilonAxis, inversions: list[AttackSummary]) -> None:
    for observer in dict.fromkeys(attack.first.observer for attack in inversions):

        def choose(point: Point, observer: str = observer) -> AttackSummary | None:
            return next((a for a in point.strongest_reconstructions if a.first.observer == observer), None)

        _plot(panel, section, axis, choose, lambda attack: Estimate(attack.recovery or 0))
    panel.axhline(inversions[0].public_guess or 0, color=GREY, linestyle=":", label="guess from public data")
    is_table = inversions[0].first.columns_recovered is not None
    panel.set_title("Inversion: values recovered" if is_table else "Inversion: PSNR in dB")
    panel.set_ylim(bottom=0)
    if is_table:
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _plot(panel: Axes, section: Section, axis: EpsilonAxis, choose: Choice, measure: Measure) -> None:
    for index, series in enumerate(section.series):
        for points in (series.private, [series.plain] if series.plain else []):
            attacks = [(point, attack) for point in points if (attack := choose(point))]
            measured = [(point, estimate) for point, attack in attacks if (estimate := measure(attack))]
            if measured:
                first = attacks[0][1].first
                outside = f"{series.name}, {first.observer} (outside the guarantee)"
                label = (
                    series.name if first.covered or not series.private else outside if points is series.private else ""
                )
                xs = [axis.position(point.epsilon, index, len(section.series)) for point, _ in measured]
                plot_estimates(panel, xs, [estimate for _, estimate in measured], index, label, first.covered)
