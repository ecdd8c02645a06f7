"""The page in headless Chromium, with names that would be code or formulas if they were not kept as text."""

import base64
import csv
import re
import shutil

import pytest
from playwright.sync_api import sync_playwright

import privfed
from tests.privfed.tables import patients, write

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
SCRIPT, FORMULA, MATHS = "<script>alert(1)</script>", "=cmd()", "$x^$"
NAMES = (SCRIPT, FORMULA, MATHS)
METHOD = f"""
from privfed.methods.baselines.fedavg import FedAvg
globals()[{MATHS!r}] = FedAvg
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    at, swaps = tmp_path_factory.mktemp("names"), {"ill": SCRIPT, "well": FORMULA, "north": "<img src=//x>"}
    swaps |= dict(zip(("A", "B", "C", "age", "dose", "région"), NAMES * 2, strict=True))
    (at / "method.py").write_text(METHOD)
    data = write(at, [[swaps.get(cell, cell) for cell in row] for row in patients()]).rename(at / "<b>&amp;.csv")
    study = privfed.Study(
        **{"data": data, "label_column": "outcome", "client_column": "site", "show_records": True, "repeats": 1},
        **{"methods": [f"{at}/method.py:{MATHS}", "feddm"], "privacy": "record", "epsilons": 3, "shadows": 4},
        settings={"rounds": 2},
    )
    assert not privfed.run(study, at / "out", workers=1).failed
    return at / "out"


def test_names_are_inert_in_spreadsheets_and_as_typed_in_figures(folder):
    cells = {cell for path in folder.glob("*.csv") for row in csv.reader(path.read_text().splitlines()) for cell in row}
    assert {SCRIPT, f"'{FORMULA}", MATHS} <= cells
    assert not [cell for cell in cells if re.match(r"\s*[=+@]|-\D", cell)]
    figure = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]+)", (folder / "report.html").read_text())[1]).decode()
    assert f">{MATHS}</text>" in figure


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_the_page_runs_nothing_fetches_nothing_and_fits_a_phone_and_paper(folder):
    url, events = (folder / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 375, "height": 700})
        page.on("request", lambda request: events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(str(event)))
        page.goto(url)
        page.evaluate("document.querySelectorAll('details').forEach(own => own.open = true)")
        assert [event for event in events if not event.startswith("data:")] == [url]
        assert page.locator("script, h1 b").count() == 0
        assert page.evaluate("[...document.images].every(own => own.naturalWidth > 0)")
        assert "<b>&amp;.csv" in page.inner_text("h1")
        headings = set(page.locator("th").all_inner_texts())
        assert set(NAMES) <= headings

        assert page.evaluate("document.documentElement.scrollWidth") == 375
        assert page.evaluate("Math.min(...[...document.images].map(own => own.width))") >= 320
        assert page.locator("aside").bounding_box()["y"] < page.locator("img").first.bounding_box()["y"]
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins
        edges = "[...document.querySelectorAll('table, img')].map(own => own.getBoundingClientRect().right)"
        assert max(page.evaluate(edges)) <= 700
