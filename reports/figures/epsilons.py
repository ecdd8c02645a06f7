"""Claimed, accounted and audited ε together."""

import math
from typing import Any

from matplotlib.figure import Figure

from reports.audits import Audit
from reports.figures.style import GREY, INK, WIDTH, add_legend, panels
from reports.summary import Section
from reports.wording import epsilon_label, short

_AUDITED = "#b3261e"
_MEASURES: dict[str, tuple[str, dict[str, Any]]] = {
    "claimed_epsilon": ("claimed", {"color": INK, "marker": "|", "markersize": 13}),
    "rdp_epsilon": (
        "RDP (upper bound)",
        {"color": GREY, "marker": "o", "markerfacecolor": "none", "markersize": 6},
    ),
    "supported_epsilon": ("PLD, or the tightest upper bound", {"color": GREY, "marker": "<", "markersize": 6}),
    "curve_epsilon": ("audited: curve bound", {"color": _AUDITED, "marker": ">", "markersize": 6}),
    "lower_epsilon": (
        "audited: no assumption",
        {"color": _AUDITED, "marker": ">", "markerfacecolor": "none", "markersize": 6},
    ),
    "ceiling_epsilon": ("its ceiling with these canaries", {"color": _AUDITED, "marker": "|", "markersize": 9}),
    "epsilon_at_measured_noise": ("at the measured noise", {"color": _AUDITED, "marker": "D"}),
}


def epsilon_figure(audits: list[tuple[str, Audit]]) -> Figure | None:
    """Each audit's values of ε in one row. A flow finding has no ε, so a refuted row says so beside its name."""
    rows = [_figures(audit) for _, audit in audits]
    if not any(len(row) > 1 for row in rows):
        return None
    figure, (axes,) = panels(1, height=0.8 + 0.22 * len(rows))
    figure.set_figwidth(WIDTH)
    for name, (label, style) in _MEASURES.items():
        if places := [place for place, row in enumerate(rows) if name in row]:
            axes.plot(
                [rows[place][name] for place in places], places, linestyle="none", label=label, clip_on=False, **style
            )
    axes.set_yticks(range(len(rows)), [f"{title}: {audit.verdict}" if title else "" for title, audit in audits])
    axes.set(xlabel="ε", ylim=(len(rows) - 0.4, -0.6), xlim=(0, None))
    axes.grid(axis="y")
    add_legend(figure, [axes])
    return figure


def section_epsilon_figure(section: Section) -> Figure | None:
    """The same for the audits of a section's cells."""
    pairs = ((series, point) for series in section.series for point in series.private)
    return epsilon_figure(
        [(f"{short(s.name)}, {epsilon_label(point)}", point.audit) for s, point in pairs if point.audit]
    )


def _figures(audit: Audit) -> dict[str, float]:
    found = {name: audit.figure(name) for name in _MEASURES} | {"claimed_epsilon": audit.claim.get("epsilon")}
    return {name: value for name, value in found.items() if value is not None and math.isfinite(value)}
