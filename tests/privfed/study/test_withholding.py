"""Marked values are planted in the data, and no byte of a study's folder may hold one unless records are shown."""

import csv
import logging

import numpy as np
import pandas as pd
import pytest

import privfed
import reports
from privfed.experiment.planning import load_dataset
from privfed.study.withholding import without_private_names

MARKS = (b"QZX", b"4242.42")


def visits(folder, column="wearer", persons=12):
    generator, rows = np.random.default_rng(0), np.arange(240)
    frame = pd.DataFrame({column: [f"QZX-{row % persons:02}" for row in rows], "pulse": generator.normal(size=240)})
    frame["weight"] = np.where(rows == 7, 4242.42, generator.normal(70, 9, 240).round(1))
    frame["town"] = np.where(rows % persons == 5, "QZXton", np.where(rows % 2, "Leeds", "York"))
    frame["finding"] = np.where(rows == 9, "QZX syndrome", generator.choice(["clear", "shadow"], 240))
    frame.to_csv(folder / "visits.csv", index=False)
    return {"data": folder / "visits.csv", "label_column": "finding", "client_column": column}


def marked(folder):
    return [path.name for path in folder.rglob("*") if path.is_file() and any(m in path.read_bytes() for m in MARKS)]


def test_no_file_holds_a_persons_value_even_after_a_run_that_showed_them(tmp_path, caplog):
    out, brief = tmp_path / "out", {"repeats": 1, "references": False, "settings": {"rounds": 2}, "epsilons": 3}
    fields = {"methods": "fedavg", "privacy": "record", "attacks": ["loss", "analytic"], "group_columns": "town"}
    fields |= visits(tmp_path) | brief
    (shown,) = privfed.run(privfed.Study(**fields, show_records=True, audit=False), out, workers=1).cells
    assert {"results.json", "exposed.csv", "clients.csv", "risk.csv"} < set(marked(out))
    (out / ".privfed/cell-of-an-older-version.json").write_bytes(MARKS[0])
    (out / "reconstructions.npz").write_bytes(b"")
    with caplog.at_level(logging.WARNING, "privfed"):
        (cell,) = privfed.run(privfed.Study(**fields, audit=True), out, workers=1).cells
    assert marked(out) == []
    assert "reconstructions.npz holds private records" in caplog.text
    assert "reconstructions.npz holds private records" in (out / "report.html").read_text(encoding="utf-8")
    exposed = list(csv.DictReader((out / "exposed.csv").open(encoding="utf-8")))
    assert {(row["client"], row["label"]) for row in exposed} == {("", "")}
    assert [int(row["row"]) for row in exposed[:50]] == [record.row for record in shown.risk.records]
    assert all(record.label == "" for record in reports.load(out).cells[0].risk.records)
    assert cell.accuracy == shown.accuracy
    assert sorted(cell.per_client.accuracy) == sorted(shown.per_client.accuracy)
    assert cell.per_client.accuracy != shown.per_client.accuracy


@pytest.mark.parametrize(
    ("column", "persons", "fields", "named"),
    [
        ("hospital_id", 12, {}, 12),
        ("SiteName", 12, {}, 12),
        ("client", 4, {}, 4),
        ("client", 12, {}, 0),
        ("patient", 4, {}, 0),
        ("hospital_patient_id", 4, {}, 0),
        ("site", 58, {}, 8),
        ("site", 12, {"person_column": "site"}, 0),
    ],
)
def test_institutions_keep_their_names_and_all_others_are_numbered(tmp_path, column, persons, fields, named):
    study = privfed.Study(**visits(tmp_path, column, persons), **fields, min_client_size=1)
    names = without_private_names(load_dataset(study), study).clients.names
    assert (sum(name.startswith("QZX") for name in names), len(set(names))) == (named, persons)


def test_a_note_does_not_name_a_persons_file(tmp_path):
    for person in range(3):
        rows = "".join(f"{row + person / 10},{'ab'[row % 2]}\n" for row in range(40))
        (tmp_path / f"subject-QZX{person}.csv").write_bytes(f"température,state\n{rows}".encode("latin-1"))
    study = privfed.Study(data=tmp_path, label_column="state")
    dataset = load_dataset(study)
    assert "QZX" in str(dataset.notes)
    hidden = without_private_names(dataset, study)
    assert "QZX" not in str((hidden.name, hidden.notes, hidden.clients.names))
