"""The report as one self-contained HTML page."""

import base64
import math
import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from reports import wording
from reports.figures.attack_success import attack_figure
from reports.figures.reconstructions import reconstruction_figure, shown_reconstructions
from reports.figures.roc import roc_figure
from reports.figures.style import export, paper_style
from reports.figures.utility import utility_figure
from reports.results import Results
from reports.summary import sections


def build(results: Results) -> tuple[str, dict[str, bytes]]:
    """The page, and its figures by file name."""
    files: dict[str, bytes] = {}

    def embed(figure: Figure | None, name: str) -> str | None:
        if figure is None:
            return None
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        while f"{stem}.svg" in files:
            stem += "-2"
        exported = export(figure)
        files.update({f"{stem}.{suffix}": content for suffix, content in exported.items()})
        return f"data:image/svg+xml;base64,{base64.b64encode(exported['svg']).decode()}"

    environment = Environment(
        loader=PackageLoader("reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        words=wording,
        embed=embed,
        utility_figure=utility_figure,
        attack_figure=attack_figure,
        roc_figure=roc_figure,
        reconstruction_figure=reconstruction_figure,
        shown_reconstructions=shown_reconstructions,
        sqrt=math.sqrt,
    )
    with paper_style():
        html = environment.get_template("report.html").render(
            results=results, data=results.data, study=results.study, sections=sections(results)
        )
    return html, files
