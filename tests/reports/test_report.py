import csv
import json
import math
import re

import pytest

import privfed
import reports
from reports.summary import sections
from tests.privfed.tables import patients, write

SCRIPT, FORMULA = "<script>alert(1)</script>", "=cmd()"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("digits")
    attacks = ["loss", "lira", "analytic", "labels"]
    study = privfed.Study(
        methods="fedavg", epsilons=[1, 8], repeats=2, shadows=4, attacks=attacks, clients=12, settings={"rounds": 6}
    )
    privfed.run(study, path, workers=1)
    return path


def test_the_folder_has_every_file_and_redraws_the_same(folder, cli):
    names = [
        f"{kind}-{level}{method}"
        for level in ("record", "client")
        for kind, method in [
            ("utility", ""),
            ("curves", ""),
            ("epsilons", ""),
            ("leaks", ""),
            ("attacks", ""),
            ("roc", "-fedavg"),
            ("reconstructions", "-fedavg"),
        ]
    ]
    assert {path.name for path in (folder / "figures").iterdir()} == {f"{n}.{s}" for n in names for s in ("svg", "pdf")}
    before = {path: path.read_bytes() for path in folder.rglob("?*.*")}
    assert {"report.html", "results.json", "results.csv", "study.toml"} <= {path.name for path in before}
    (folder / "report.html").unlink()
    assert cli("report", folder)[0] == 0
    assert {path: path.read_bytes() for path in folder.rglob("?*.*")} == before


def test_results_are_strict_json_with_the_promised_keys(folder):
    stored = json.loads((folder / "results.json").read_text(), parse_constant=pytest.fail)
    plain, private = stored["cells"][:2]
    assert stored["format"] == 1
    assert (plain["guarantee"]["epsilon"], plain["guarantee"]["epsilon_pld"]) == ("inf", None)
    assert {
        "method",
        "variant",
        "privacy",
        "target_epsilon",
        "seed",
        "status",
        "accuracy",
        "bytes_sent",
        "seconds",
    } <= set(private)
    assert (
        private["guarantee"].items()
        >= {"basis": "accounted", "unit": "record", "neighbours": "add-remove", "trusted": []}.items()
    )
    assert reports.load(folder).cells[0].guarantee.epsilon == math.inf


def test_the_csv_holds_the_same_figures(folder):
    with (folder / "results.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row["role"] == "cell"]
    cells = reports.load(folder).cells
    assert [(float(row["accuracy"]), float(row["auc_lira"])) for row in rows] == [
        (c.accuracy, c.attacks[1].auc) for c in cells
    ]


def test_every_cell_has_a_curve_that_ends_at_its_figures(folder):
    results, page = reports.load(folder), (folder / "report.html").read_text(encoding="utf-8")
    cells = [*results.cells, *results.references]
    assert [(c.curve[-1].score, c.curve[-1].bytes_sent) for c in cells] == [(c.accuracy, c.bytes_sent) for c in cells]
    assert len((folder / "curves.csv").read_text(encoding="utf-8").splitlines()) == 1 + sum(len(c.curve) for c in cells)
    assert page.index("computed from raw test data") > page.index("</header>")


def test_the_page_is_self_contained_and_opens_with_each_epsilons_score(folder):
    page, (record, _) = (folder / "report.html").read_text(encoding="utf-8"), sections(reports.load(folder))
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    opening, (series,) = page[: page.index("</header>")], record.series
    for point in series.points:
        score = point.utility()
        low, high = (100 * (score.mean + sign * score.margin) for sign in (-1, 1))
        span = f"±{100 * score.margin:.1f}" if low >= 0 and high <= 100 else f"({max(0, low):.1f}–{min(100, high):.1f})"
        assert f"{score.mean:.1%} <small>{span}" in opening
    for phrase in (
        "outside the guarantee",
        "not a DP release",
        "all its records of the private split",
    ):
        assert phrase in page
    assert record.local.first.method == "local"


def test_the_ceiling_counts_a_record_as_a_replaced_client(folder):
    ceilings = {c.privacy: c.attacks[0].rates[0].ceiling for c in reports.load(folder).cells if c.target_epsilon == 1}
    assert ceilings == {
        "record": pytest.approx(1e-3 * math.e, rel=0.01),
        "client": pytest.approx(1e-3 * math.e**2, rel=0.01),
    }


def test_users_text_stays_text(tmp_path):
    rows = [
        [{"age": SCRIPT, "A": FORMULA, "B": SCRIPT, "C": "$x^$"}.get(cell, cell) for cell in row] for row in patients()
    ]
    fields = {"label_column": "outcome", "client_column": "site", "show_records": True, "settings": {"rounds": 2}}
    privfed.run(
        privfed.Study(
            methods="fedavg", data=write(tmp_path, rows), privacy="none", attacks="analytic", repeats=1, **fields
        ),
        tmp_path / "out",
        workers=1,
    )
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("<th>&lt;script&gt;alert(1)") == 2
    with (tmp_path / "out/clients.csv").open(encoding="utf-8") as file:
        assert {row["client"] for row in csv.DictReader(file)} == {f"'{FORMULA}", SCRIPT, "$x^$"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "not valid JSON"),
        ("[]", "format None"),
        ('{"format": 2}', "Upgrade"),
        ('{"format": 1}', "damaged at study"),
    ],
)
def test_a_damaged_folder_gets_its_cause(tmp_path, text, message):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(reports.ReportError, match=message):
        reports.load(tmp_path)
