"""A table that could be misread gives the records of the clean file, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from privfed import InputError, Study, audit
from privfed.auditing.claims import Claim, experiment_fields
from privfed.data.preprocessing import Preprocessing
from privfed.data.reading import read_source
from privfed.data.scores_file import read_candidate_table, read_scores
from privfed.data.source import Numbers
from privfed.experiment.planning import load_dataset
from tests.privfed.data.saved import workbook
from tests.privfed.tables import as_text, patients

ROWS = patients(60)
HEAD, BODY, TEXT = ROWS[0], ROWS[1:], as_text(ROWS)
FILLED = [[cell or "NA" for cell in row] for row in ROWS]
ATTRIBUTES = """% Patients
@RELATION 'a ward'
@attribute age integer
@attribute "dose" REAL
@ATTRIBUTE\t'région' string
@attribute site{A,B,C}
@attribute outcome {ill, well}
@data
"""


@pytest.fixture
def read(tmp_path):
    def read(content, label="outcome", **options):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_source(str(tmp_path / "t.csv"), label, **options)

    return read


def records(source):
    return [
        np.nan_to_num(own.values, nan=-1).tolist() if isinstance(own, Numbers) else [own.names[c] for c in own.codes]
        for own in (*source.features, source.labels)
    ]


def beside(name, cells):
    return as_text([[name, *HEAD], *([str(cell), *row] for cell, row in zip(cells, BODY, strict=True))])


def labelled(labels):
    return as_text([HEAD, *([*row[:4], labels[place % len(labels)]] for place, row in enumerate(BODY))])


def total(rows, word):
    return [str(sum(int(row[0]) for row in rows)), f"{sum(float(row[1] or 0) for row in rows):.2f}", "", "", word]


SAME = {
    "utf-16 without a mark": (TEXT.encode("utf-16-be"), None),
    "windows-1252": (TEXT.encode("cp1252"), "give --encoding"),
    "utf-32": (TEXT.encode("utf-32"), None),
    "padded with commas": (as_text(ROWS, ";").replace("\n", ",,\n", 20), None),
    "padded with semicolons": (TEXT.replace("\n", ";\n"), None),
    "carriage returns": (TEXT.replace("\n", "\r") + "\x1a", None),
    "spaces": (as_text(FILLED, " ").replace(" ", "  ").replace("\n", " \n "), None),
    "aligned": ("".join("".join(cell.rjust(30) for cell in row) + "  \n" for row in FILLED), None),
    "savetxt": ("# made by us\n# " + as_text(FILLED, " "), None),
    "a space before quotes": (TEXT.replace(",", ", "), None),
    "single quotes": (as_text([[f"'{cell}'" for cell in row] for row in ROWS], ";"), None),
    "trailing separators": (as_text([HEAD, *([*row, *[""] * (n % 3)] for n, row in enumerate(BODY))]), None),
    "arff": (ATTRIBUTES + as_text([[c or "?" for c in r] for r in BODY]).replace('"', "'") + "% end\n", None),
    "row names": (as_text([HEAD, *([f"P{n}", *row] for n, row in enumerate(BODY))]), "own value"),
    "an index that restarts": (beside("Unnamed: 0", np.arange(60) % 20), "row number"),
    "a resampled index": (beside("", np.arange(60) ** 2 % 97), "row number"),
    "excel dates": (beside("admission_date", 45000 + np.arange(60) ** 2 % 300), "dates as numbers"),
    "dates as digits": (beside("visitDate", 20240101 + np.arange(60) % 28), "dates as numbers"),
    "units row": (as_text([HEAD, ["years", "mg", "", "", "status"], *BODY]), "second header"),
    "repeated header": (as_text([*ROWS[:30], HEAD, *ROWS[30:]]), None),
    "joined files with marks": (
        b"".join(as_text([HEAD, *BODY[n : n + 20]]).encode("utf-8-sig") for n in (0, 20, 40)),
        None,
    ),
    "joined files with marks and quotes": (
        b"".join(as_text([[f'"{name}"' for name in HEAD], *BODY[n : n + 30]]).encode("utf-8-sig") for n in (0, 30)),
        None,
    ),
    "footnote": (TEXT + "\nSource: our ward\n", "footnotes"),
    "totals": (as_text([*ROWS, total(BODY, "TOTAL:")]), "totals"),
    "totals by no known word": (as_text([*ROWS, total(BODY, "Razem")]), "totals"),
    "subtotals": (as_text([*ROWS[:21], total(BODY[:20], "A total"), *BODY[20:], total(BODY[20:], "B total")]), "2 row"),
    "unknown numbers": (as_text([[cell or "Unknown" for cell in row] for row in ROWS]), None),
    "units": (as_text([HEAD, *([f"{row[0]} yr", *row[1:]] for row in BODY)]), "unit 'yr'"),
}


@pytest.mark.parametrize("form", SAME)
def test_the_records_are_those_of_the_clean_file(read, form):
    content, words = SAME[form]
    clean, found = read(TEXT), read(content)
    assert records(found) == records(clean)
    assert all("inferred" in note for note in clean.notes)
    assert words is None or any(words in note for note in found.notes)


@pytest.mark.parametrize("label", [None, "5", BODY[0][0], BODY[0][4], BODY[9][0]])
def test_a_missing_header_is_named(read, label):
    with pytest.raises(InputError, match=r"line 1 looks like a record. Give --no-header"):
        read(as_text(BODY), label)


def test_without_a_header_columns_are_numbered_from_one(read, tmp_path):
    found = read(as_text([[row[0], row[1].replace(".", ","), *row[2:]] for row in BODY], ";"), "5", header=False)
    assert (records(found), found.features[0].name) == (records(read(TEXT)), "1")
    read(as_text(BODY), "5", header=False)
    dataset = load_dataset(Study(data=tmp_path / "t.csv", label_column="5", header=False))
    assert np.array_equal(Preprocessing.of(dataset).inputs(pd.read_csv(tmp_path / "t.csv", header=None)), dataset.x)


@pytest.mark.parametrize(("names", "header"), [("0,1,2", None), ("2000,2010,2020", None), ("7,3,5", True)])
def test_numbers_may_be_names(read, names, header):
    body = as_text([[row[0], str(n * n % 13), str(n % 2)] for n, row in enumerate(BODY)])
    assert len(read(f"{names}\n{body}", names.split(",")[2], header=header).labels.codes) == 60


def test_a_second_header_tells_apart_the_columns_under_one_title(read):
    rows = [["before", "", "after", "", "outcome"], ["low", "high", "low", "high", ""]]
    found = read(as_text([*rows, *([row[0]] * 4 + [row[4]] for row in BODY)]))
    assert [column.name for column in found.features] == ["before low", "before high", "after low", "after high"]


def test_other_encodings_are_named_by_the_user(read):
    content = labelled(["здоров", "болен"]).replace("é", "e").replace("î", "i").encode("cp1251")
    assert read(content, encoding="cp1251").labels.names == ("болен", "здоров")
    for encoding, message in (("utf-8", "not in utf-8"), ("klingon", "unknown"), ("hex", "unknown")):
        with pytest.raises(InputError, match=message):
            read(content, encoding=encoding)


def test_prose_keeps_its_lines_and_a_stray_quote_swallows_none(read):
    texts = [f"Well, no.\nDay {n}, late, again.\nThen, rest" for n in range(30)]
    frame = pd.DataFrame({"note": texts, "outcome": [0, 1] * 15})
    assert len(read(frame.to_csv(index=False), free_text=["note"]).labels.codes) == 30
    with pytest.raises(InputError, match="line 92: 3 fields"):
        read(frame.to_csv(index=False) + "a,1,2\n")
    rows = [["outcome", "note"], *([str(n % 2), {3: '"so he', 5: 'said"'}.get(n, "fine")] for n in range(30))]
    assert len(read(as_text(rows, "\t")).labels.codes) == 30


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("word", ["\x1b[1ma\x1b[0m", "\x02é\x03"])
def test_control_characters_do_not_make_a_file_binary(read, word, encoding):
    assert read(("note,outcome\n" + f"{word},0\nb,1\n" * 15).encode(encoding)).features[0].names == (word, "b")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_study_and_claim_files_may_be_in_any_unicode(tmp_path, encoding):
    (tmp_path / "s.toml").write_bytes('label_column = "âge"\n'.encode(encoding))
    assert Study.from_file(tmp_path / "s.toml").label_column == "âge"
    (tmp_path / "s.toml").write_bytes('label_column = "âge"\n'.encode("cp1252"))
    with pytest.raises(InputError, match="in UTF-8"):
        Claim.from_file(tmp_path / "s.toml")


def test_an_audit_takes_the_flags_that_the_messages_name(tmp_path):
    (tmp_path / "t.csv").write_bytes(("score,member\n" + "2,1\n1,0\n" * 100).encode("cp500"))
    assert audit(scores=tmp_path / "t.csv", epsilon=1, encoding="cp500").verdict == "refuted"
    (tmp_path / "t.csv").write_bytes(as_text(BODY).encode("cp500"))
    keys = {"data": tmp_path / "t.csv", "label_column": "5", "encoding": "cp500", "header": False, "text_columns": "1"}
    source = Study(**experiment_fields(Claim(method="fedavg", privacy="record", epsilon=1, **keys))).read()
    assert (len(source.labels.codes), source.features[0].names[0]) == (60, min((row[0] for row in BODY), key=int))


@pytest.mark.parametrize(
    ("word", "declared", "is_kept"), [("none", {}, True), ("None", {}, False), ("None", {"pain": ["None"]}, True)]
)
def test_none_may_be_a_category(read, tmp_path, word, declared, is_kept):
    cells = [word, "mild", ""] * 20
    codes = read(beside("pain", cells), columns=declared).features[0].codes
    assert (codes < 0).sum() == (20 if is_kept else 40)
    dataset = load_dataset(Study(data=tmp_path / "t.csv", label_column="outcome", columns=declared))
    frame = pd.read_csv(tmp_path / "t.csv", keep_default_na=False)
    assert np.array_equal(Preprocessing.of(dataset).inputs(frame), dataset.x)


@pytest.mark.parametrize(
    ("name", "is_left_out"), [("idnum", True), ("id_case", True), ("Patient", True), ("ideas", False)]
)
def test_numbers_of_persons_with_several_rows_are_left_out(read, name, is_left_out):
    rows = [[name, "dose", "outcome"], *([str(n // 2 * 3), str(n % 7), str(n % 2)] for n in range(300))]
    assert read(as_text(rows)).left_out == ((name,) if is_left_out else ())


@pytest.mark.parametrize(("value", "is_noted"), [(-200, True), (999, True), (0, False), (99, False)])
def test_a_code_for_missing_gets_a_note(read, value, is_noted):
    notes = read(beside("pulse", [40 + n**2 % 57 if n % 9 else value for n in range(60)])).notes
    assert any("In 'pulse', one far value" in note for note in notes) == is_noted


def test_first_records_whose_numbers_are_withheld_are_no_header(read):
    rows = [[f"town {n}", *([str(n), str(n * n)] if n > 1 else ["**", "**"]), "abc"[min(n, 2)]] for n in range(30)]
    found = read(as_text([["place", "staff", "beds", "outcome"], *rows]))
    assert np.isnan(found.features[-1].values).tolist() == [True] * 2 + [False] * 28


def test_a_quotation_within_a_cell_keeps_its_space(read):
    found = read("outcome, note, more\n" + '0, "she said, ""no""", ""\n1, "fine", "a"\n' * 15)
    assert [column.names for column in found.features] == [("fine", 'she said, "no"'), ("a",)]


def test_aligned_cells_may_hold_spaces(read):
    rows = [
        ["age", "time in school", "outcome"],
        *([str(n), ("< 12 years", "12")[n % 2], "ab"[n % 2]] for n in range(30)),
    ]
    found = read("".join(f"{age:>4} {school:>16}   {outcome:<9}\n" for age, school, outcome in rows))
    assert (found.features[-1].name, found.features[-1].names) == ("time in school", ("12", "< 12 years"))


@pytest.mark.parametrize(
    ("name", "cells", "is_noted"),
    [
        ("Animal ID", [f"A{n % 120}" for n in range(300)], True),
        ("breed", [f"A{n % 120}" for n in range(300)], False),
        ("tag", [f"A{n % 200}" for n in range(300)], True),
        ("2", [50_000 + n * 7919 % 1009 for n in range(300)], True),
        ("year", [2000 + n % 15 for n in range(300)], False),
    ],
)
def test_a_feature_that_may_hold_identifiers_gets_a_note(read, name, cells, is_noted):
    content = as_text([["dose", name, "outcome"], *([str(n % 7), str(c), str(n % 2)] for n, c in enumerate(cells))])
    assert any(f"{name!r} is a feature, but" in note for note in read(content).notes) == is_noted
    assert not any("is a feature, but" in note for note in read(content, columns={name: "text"}).notes)


def test_total_may_be_a_class(read):
    assert np.bincount(read(labelled(["Partial", "Total"])).labels.codes).tolist() == [30, 30]


def test_codes_that_differ_in_case_or_zeros(read):
    assert len(read(labelled("abcdefABCDEF")).labels.names) == 12
    assert any("3 spellings of 2 values" in note for note in read(labelled(["Aa", "aa", "b"])).notes)
    kept = read(labelled(["2.1", "2.10", "3"]), columns={"outcome": "code"}, classes=["2.10", "2.1", "3"])
    assert kept.labels.codes[:3].tolist() == [1, 0, 2]
    assert read(beside("ward", ["2.1", "2.10"] * 30), client_column="ward").clients.names == ("2.1", "2.10")


def test_a_point_that_may_mark_thousands_is_asked_about(read):
    content = as_text([["cost", "outcome"], *([f"{700 + 37 * n:,}".replace(",", "."), "ab"[n % 2]] for n in range(60))])
    with pytest.raises(InputError, match=r"'1.033' could have a decimal point or a thousands point.*--decimal"):
        read(content)
    assert read(content, decimal=",").features[0].values.max() == 2883


def test_mixed_units_and_codes_are_named_and_amounts_are_read(read):
    assert "mixes units (kg, lb)" in read(beside("w", [f"{n} {('kg', 'lb')[n % 2]}" for n in range(60)])).notes[0]
    assert "numbers with codes" in read(beside("t", [f"{'' if n % 3 else 'PC '}{n % 50}" for n in range(60)])).notes[0]
    assert read(beside("cost", ["$1.5M", "$20K", "$7"] * 20)).features[0].values[:3].tolist() == [1.5e6, 2e4, 7]


def test_copied_rows_and_label_sets_get_a_note(read):
    assert any("20 of the 80 rows repeat" in note for note in read(as_text([*ROWS, *BODY[:20]])).notes)
    assert not any("repeat" in note for note in read(as_text([row[2:] for row in ROWS])).notes)
    assert any("4 classes for 3 sets" in note for note in read(labelled(["a", "b", "a;b", "b; a"])).notes)
    images = np.random.default_rng(0).random((30, 4, 4))[np.arange(40) % 30]
    assert any("10 of the 40" in note for note in Study(data=(images, np.arange(40) % 2)).read().notes)


def test_a_named_index_is_no_feature_but_may_name_persons(tmp_path):
    frame = pd.DataFrame(BODY, columns=HEAD).set_index(pd.Index(np.arange(60) % 7, name="bed"))
    frame.to_parquet(tmp_path / "t.parquet")
    assert read_source(str(tmp_path / "t.parquet"), "outcome").left_out == ("bed",)
    assert len(read_source(str(tmp_path / "t.parquet"), "outcome", person_column="bed").persons.names) == 7


@pytest.mark.parametrize("names", [("wardTrain", "wardTest"), ("ward", "ward-holdout"), ("lyon", "val_de_marne")])
def test_a_test_file_is_not_taken_for_a_client(tmp_path, names):
    for name, rows in zip(names, (BODY[:30], BODY[30:]), strict=True):
        numbered = [["seq", *HEAD], *([str(n), *row] for n, row in enumerate(rows))]
        (tmp_path / f"{name}.csv").write_text(as_text(numbered), encoding="utf-8")
    if names[0] == "lyon":
        assert read_source(str(tmp_path), "outcome").left_out == ("seq",)
    else:
        with pytest.raises(InputError, match=f"move {names[1]}.csv out, and use --test-data"):
            read_source(str(tmp_path), "outcome")


def test_scores_and_candidates(tmp_path):
    path = tmp_path / "t.csv"
    for doubtful in ('"4,500"', "4.500"):
        path.write_text(f"score,member\n{doubtful},1\n820,0\n")
        with pytest.raises(InputError, match="thousands mark"):
            read_scores(path)
    path.write_text("score;member\n4,5;1\n820;0\n")
    assert read_scores(path).scores.tolist() == [4.5, 820]
    path.write_text(",a,y\n0,0.5,1\n1,0.25,0\n")
    assert read_candidate_table(path)["x"].tolist() == [[0.5], [0.25]]


@pytest.mark.parametrize(
    "top",
    [
        [["Visit", None, "Place", None, "outcome"], [*HEAD[:4], None]],
        [["age", "Visit", None, None, "Result"], [None, *HEAD[1:]]],
    ],
)
def test_a_merged_header_keeps_every_name(read, tmp_path, top):
    found, clean = read_source(str(workbook(tmp_path / "t.xlsx", Data=[*top, *BODY])), "outcome"), read(TEXT)
    assert ([column.name for column in found.features], records(found)) == (HEAD[:4], records(clean))


@pytest.mark.parametrize("marker", [".", "#REF!", "NA"])
def test_a_missing_label_is_no_class(read, marker):
    found = read(labelled(["ill", "well", marker]))
    assert (found.labels.names, len(found.labels.codes)) == (("ill", "well"), 40)


@pytest.mark.parametrize(
    ("labels", "is_noted"), [("+ -", False), ("a b -", True), ("0 1 .a", True), ("a b unknown", True), ("a , .", True)]
)
def test_a_class_that_may_mean_missing_is_kept_with_a_note(read, labels, is_noted):
    found = read(labelled(labels.split()))
    assert set(found.labels.names) == set(labels.split())
    assert any("as a value of its own" in note for note in found.notes) == is_noted


def test_markers_of_missing_in_other_roles(read):
    def among(marker):
        return beside("who", [marker if n % 20 == 5 else n % 15 * 3 for n in range(60)])

    for role, marker in (("client", "."), ("client", "NULL"), ("person", "."), ("person", "-")):
        with pytest.raises(InputError, match=f"{role} column 'who' has '{marker}' on line 7"):
            read(among(marker), **{f"{role}_column": "who"})
    assert any("'NA' as a value of its own" in note for note in read(among("NA"), client_column="who").notes)
    for marker in (".", ".b"):
        assert np.isnan(read(among(marker), group_columns=["who"]).groups[0].values).sum() == 3
        assert len(read(among(marker), "who", task="regression").target.values) == 57


@pytest.mark.parametrize(("train", "test"), [("train/t.csv", "test/t.csv"), ("a/all.csv", "Test_set.csv")])
def test_tables_in_subfolders_are_asked_for_by_name(tmp_path, train, test):
    for path in (tmp_path / train, tmp_path / test):
        path.parent.mkdir(exist_ok=True)
        path.write_text(TEXT, encoding="utf-8")
    with pytest.raises(InputError, match="has subfolders") as refusal:
        read_source(str(tmp_path), "outcome")
    assert f"--data {tmp_path / train} --test-data {tmp_path / test}" in str(refusal.value)


def test_a_workbooks_text_follows_its_decimal_commas_and_its_numbers_do_not(tmp_path):
    rows = [["dose", "income", "ratio", "y"], *([f"{n},5", f"{n}.419", n + 0.125, n % 2] for n in (7, 2, 9, 4))]
    found = read_source(str(workbook(tmp_path / "t.xlsx", Data=rows)), "y")
    assert [column.values[0] for column in found.features] == [7.5, 7419, 7.125]
    stored = workbook(tmp_path / "t.xlsx", Data=[[row[0], *row[2:]] for row in rows])
    assert read_candidate_table(stored)["x"][0].tolist() == [7.5, 7.125]
