"""Files that the first release wrote or read open whole. Never edit or remake them: they stand for users' own."""

import html
import json
import shutil
from pathlib import Path

import pytest

import reports
from privfed import Study

FORMAT_1 = Path(__file__).with_name("format-1")


def assert_holds(found, stored):
    """Later versions may add fields, and may change none."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value)
    elif isinstance(stored, list):
        for own, value in zip(found, stored, strict=True):
            assert_holds(own, value)
    else:
        assert found == stored


def test_a_run_folder_a_study_file_and_a_claim_file_open_whole(tmp_path, cli):
    folder = shutil.copytree(FORMAT_1, tmp_path / "stored")
    stored = json.loads((folder / "run/results.json").read_text(encoding="utf-8"))
    assert_holds(json.loads(reports.load(folder / "run").model_dump_json()), stored)
    assert cli("report", folder / "run")[0] == 0
    assert stored["cells"][0]["guarantee"]["statement"] in (folder / "run/report.html").read_text(encoding="utf-8")
    for file in ("study.toml", "run/study.toml"):
        resolved = Study.from_file(folder / file).resolved()
        assert_holds(resolved, {**stored["study"], "data": str(folder / "patients.csv")})
    assert cli("run", folder / "study.toml", "--out", folder / "run", "--workers", 1, "--no-audit")[0] == 0
    assert cli("audit", folder / "claim.toml")[0] == 0


@pytest.mark.parametrize("subject", ["settings", "step", "method"])
def test_an_audit_opens_whole(subject, tmp_path):
    folder = shutil.copytree(FORMAT_1 / "audits" / subject, tmp_path / "stored")
    stored = json.loads((folder / "audit.json").read_text(encoding="utf-8"))
    assert_holds(json.loads(reports.load_audit(folder).model_dump_json()), stored)
    reports.render_audit(reports.load_audit(folder), folder)
    assert stored["statement"] in html.unescape((folder / "audit.html").read_text(encoding="utf-8"))
