"""A report or an audit as one self-contained HTML page."""

import base64
import math
import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from reports import audit_wording, wording
from reports.audits import Audit
from reports.figures.attack_success import attack_figure
from reports.figures.epsilons import epsilon_figure, section_epsilon_figure
from reports.figures.leaks import leak_figure
from reports.figures.reconstructions import (
    extraction_figure,
    reconstruction_figure,
    synthetic_figure,
)
from reports.figures.roc import roc_figure
from reports.figures.style import export, paper_style
from reports.figures.traffic import traffic_figure
from reports.figures.utility import utility_figure
from reports.results import Results
from reports.summary import sections


def build(results: Results) -> tuple[str, dict[str, bytes]]:
    """The page, and its figures by file name."""
    template = "recorded.html" if results.kind == "recorded" else "report.html"
    return _render(template, results=results, data=results.data, study=results.study, sections=sections(results))


def build_audit(audit: Audit) -> str:
    """The page of an audit."""
    return _render("audit.html", audit=audit)[0]


def _render(template: str, **values: object) -> tuple[str, dict[str, bytes]]:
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
        verdicts=audit_wording,
        epsilon_figure=epsilon_figure,
        section_epsilon_figure=section_epsilon_figure,
        embed=embed,
        utility_figure=utility_figure,
        attack_figure=attack_figure,
        roc_figure=roc_figure,
        leak_figure=leak_figure,
        extraction_figure=extraction_figure,
        traffic_figure=traffic_figure,
        synthetic_figure=synthetic_figure,
        reconstruction_figure=reconstruction_figure,
        sqrt=math.sqrt,
    )
    with paper_style():
        html = environment.get_template(template).render(**values)
    return html, files
