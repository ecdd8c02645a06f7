"""Utility against ε."""

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from reports.figures.style import GREY, EpsilonAxis, add_legend, colour, panels, plot_estimates
from reports.results import Data
from reports.summary import Section

_MEASURES = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "worst_client_accuracy": "Worst client"}


def utility_figure(section: Section, data: Data) -> Figure:
    """Each method's accuracy against ε."""
    figure, axes = panels(len(_MEASURES), height=2.9 + 0.1 * len(section.series), sharey=True)
    axis, count = EpsilonAxis(section.epsilons, section.unit), len(section.series)
    majority = {"accuracy": data.majority_accuracy, "balanced_accuracy": data.majority_balanced_accuracy}
    for panel, (field, title) in zip(axes, _MEASURES.items(), strict=True):
        for index, series in enumerate(section.series):
            if series.private:
                covered = series.private[0].first.model_covered
                label = series.name if covered else f"{series.name} (outside the guarantee)"
                label += " †" if series.private[0].first.learns_from_public_data else ""
                label += f", audit: {series.verdict}" if series.verdict else ""
                xs = [axis.position(point.epsilon, index, count) for point in series.private]
                plot_estimates(panel, xs, [point.utility(field) for point in series.private], index, label, covered)
            if series.plain:
                estimate, label = series.plain.utility(field), f"{series.name}, no DP"
                if index == 0 or not series.private:
                    panel.axhline(estimate.mean, color=colour(index), linestyle="--", linewidth=0.8, label=label)
                plot_estimates(panel, [axis.position(axis.no_dp, index, count)], [estimate], index, "", covered=False)
        if section.local:
            alone = section.local.utility(field).mean
            panel.axhline(alone, color=GREY, linestyle="-.", linewidth=0.9, label="each client alone, no DP")
        if section.public:
            public = section.public.utility(field).mean
            panel.axhline(
                public, color="black", linestyle=(0, (5, 2, 1, 2, 1, 2)), linewidth=0.7, label="† public data alone"
            )
        if field in majority:
            panel.axhline(majority[field], color=GREY, linestyle=":", linewidth=1.1, label="majority class")
        panel.set_title(title)
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axis.apply(panel)
    add_legend(figure, axes, columns=3 if count < 3 else 2)
    return figure
