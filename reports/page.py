"""A report or an audit as one self-contained HTML page, or its first screen for a notebook."""

import base64
import gc
import re
from collections.abc import Iterator
from contextlib import contextmanager

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from reports import audit_wording, convergence, findings, recorded, who_pays, wording
from reports.audits import Audit
from reports.cautions import cautions
from reports.figures import attack_success, curves, epsilons, leaks, reconstructions, roc, style, traffic, utility
from reports.metrics import METRICS
from reports.results import Results
from reports.summary import sections

_FIGURES = {
    "utility": utility.utility_figure,
    "traffic": traffic.traffic_figure,
    "curves": curves.curve_figure,
    "attacks": attack_success.attack_figure,
    "leaks": leaks.leak_figure,
    "roc": roc.roc_figure,
    "reconstructions": reconstructions.reconstruction_figure,
    "extraction": reconstructions.extraction_figure,
    "synthetic": reconstructions.synthetic_figure,
    "epsilons": epsilons.section_epsilon_figure,
    "audit": epsilons.epsilon_figure,
}
_WORDS_BELOW_THE_FIRST_SCREEN = 800
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


class Room:
    """The words that may still be shown unfolded. Whatever grows with the study asks here first."""

    def __init__(self, words: int) -> None:
        self._left = words

    def take(self, html: str) -> str:
        """Count what is shown in any case."""
        self._left -= _count_words(html)
        return html

    def fits(self, html: str, most: int = _WORDS_BELOW_THE_FIRST_SCREEN) -> bool:
        """Whether there is room for this, which it then takes."""
        return _count_words(html) <= min(most, self._left) and bool(self.take(html))


def _count_words(html: str) -> int:
    return len(re.sub(r"<[^>]*>", " ", html).split())


def build(results: Results, in_notebook: bool = False) -> tuple[str, dict[str, bytes]]:
    """The page, and its figures by file name."""
    found = sections(results)
    values = {"results": results, "data": results.data, "study": results.study, "sections": found}
    template = "recorded.html" if results.kind == "recorded" else "report.html"
    return _render(template, in_notebook, cautions=cautions(results, found), versions=results.versions, **values)


def build_audit(audit: Audit, in_notebook: bool = False) -> str:
    """The page of an audit."""
    return _render("audit.html", in_notebook, audit=audit, versions=audit.versions)[0]


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Figures are made of so many objects that Python's collector would walk the whole heap again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _render(template: str, in_notebook: bool, **values: object) -> tuple[str, dict[str, bytes]]:
    files: dict[str, bytes] = {}

    def image(figure: Figure | None, name: str, description: str) -> Markup:
        """The figure as an element, or nothing."""
        if figure is None:
            return Markup()
        stem = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        while f"{stem}.svg" in files:
            stem += "-2"
        exported = style.export(figure)
        files.update({f"{stem}.{suffix}": content for suffix, content in exported.items()})
        return Markup('<img class="{}" alt="{}" src="data:image/svg+xml;base64,{}">').format(
            "wide" if figure.get_figwidth() > 1.25 * style.NARROW else "narrow",
            description,
            base64.b64encode(exported["svg"]).decode(),
        )

    environment = Environment(
        loader=PackageLoader("reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(label=wording.epsilon_label, at_epsilon=lambda at: wording.at_epsilons((at,)))
    environment.globals.update(
        words=wording,
        verdicts=audit_wording,
        findings=findings,
        convergence=convergence,
        who_pays=who_pays,
        recorded=recorded,
        figures=_FIGURES,
        image=image,
        colour=style.colour,
        METRICS=METRICS,
        MOST_SERIES=utility.MOST_SERIES,
        Room=Room,
        room=Room(_WORDS_BELOW_THE_FIRST_SCREEN),
        in_notebook=in_notebook,
        **values,
    )
    with style.paper_style(), _fewer_collections():
        html = environment.get_template(template).render()
    return html, files
