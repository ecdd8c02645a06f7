"""The shortcuts that make figures quick to export lose nothing."""

import math
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font

from reports.figures import style
from reports.figures.roc import roc_figure
from reports.results import Curve
from reports.summary import sections
from tests.reports.studies import attack, cell, study


def test_usual_text_is_set_in_a_small_font_and_rare_characters_keep_their_glyphs():
    with style.paper_style():
        figure = Figure()
        usual, rare = figure.text(0, 0, "ε = 3, 1–2%"), figure.text(0, 0.5, "Łódź")
        files = style.export(figure)
        small, whole = (findfont(text.get_fontproperties()) for text in (usual, rare))
    assert Path(small).stat().st_size < Path(whole).stat().st_size / 5
    for path, text in ((small, usual), (whole, rare)):
        assert all(get_font(path).get_char_index(ord(character)) for character in text.get_text())
    assert b"/FontFile2" in files["pdf"]


@pytest.mark.parametrize(("epsilons", "lowest"), [([3], 1e-5), ([1, 3, 8, math.inf], 0.01)])
def test_the_fixed_margins_of_roc_curves_hold_their_labels(epsilons, lowest):
    attacks = [attack(roc=Curve(fpr=[lowest, 1], tpr=[lowest, 1]))]
    with style.paper_style():
        figure = roc_figure(sections(study([cell(epsilon=own, attacks=attacks) for own in epsilons]))[0].lead)
        figure.draw_without_rendering()
        boxes, first = [panel.get_tightbbox() for panel in figure.axes], figure.axes[0]
        assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
        assert not figure.legends[0].get_window_extent().count_overlaps(boxes)
        ticks = [label.get_window_extent() for label in first.get_yticklabels()]
        assert not first.yaxis.label.get_window_extent().count_overlaps(ticks)
