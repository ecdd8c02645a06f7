"""Which method leaks what, to whom."""

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from reports.figures.style import WIDTH
from reports.summary import Point, Section
from reports.wording import short

_OBSERVERS = {"final-model": "final\nmodel", "participant": "partici-\npant", "server": "server"}


def leak_figure(section: Section) -> Figure | None:
    """A grid of methods and observers for each ε, with what their strongest attacks achieved."""
    if not section.attacks:
        return None
    epsilons, columns = sorted({point.epsilon for series in section.series for point in series.points}), 4
    rows = -(-len(epsilons) // columns)
    figure = Figure((WIDTH, rows * (0.7 + 0.3 * len(section.series))), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False, sharey=True).flatten()
    for unused in panels[len(epsilons) :]:
        unused.remove()
    for panel, epsilon in zip(panels, epsilons, strict=False):
        for row, series in enumerate(section.series):
            for point in (point for point in series.points if point.epsilon == epsilon):
                for column, observer in enumerate(_OBSERVERS):
                    _draw_cell(panel, point, observer, column, row)
        panel.set_title("no DP" if epsilon == float("inf") else f"ε = {epsilon:g}")
        panel.set_xticks(range(len(_OBSERVERS)), _OBSERVERS.values())
        panel.set_yticks(range(len(section.series)), [short(series.name, 24) for series in section.series])
        panel.set(xlim=(-0.5, len(_OBSERVERS) - 0.5), ylim=(len(section.series) - 0.5, -0.5), frame_on=False)
        panel.tick_params(length=0, labelsize=8)
    return figure


def _draw_cell(panel: Axes, point: Point, observer: str, column: int, row: int) -> None:
    attacks, best = (
        [attack.first for attack in point.attacks if attack.first.observer == observer],
        point.strongest(observer),
    )
    area = best.mean("auc") if best else None
    marks = {"R": ("reconstruction", "extraction"), "C": ("classes", "labels")}
    found = "".join(
        mark for mark, families in marks.items() if any(a.family in families and a.succeeded for a in attacks)
    )
    found += "!" * any(attack.violation for attack in attacks)
    shade = 0.0 if area is None else min(1.0, max(0.0, 2 * area - 1)) ** 0.6
    is_outside = point.first.privacy != "none" and bool(attacks) and not any(attack.covered for attack in attacks)
    fill = "#f2f2f2" if area is None else colormaps["Reds"](0.85 * shade)
    panel.add_patch(
        Rectangle((column - 0.47, row - 0.45), 0.94, 0.9, facecolor=fill, edgecolor="black", linewidth=1.1 * is_outside)
    )
    text = "–" if best is None else f"{area:.2f}{'?' if best.first.inconclusive else ''}"
    panel.text(
        column,
        row,
        f"{text} {found}".strip(),
        ha="center",
        va="center",
        fontsize=6.5,
        color="white" if shade > 0.7 else "black",
        in_layout=False,
    )
