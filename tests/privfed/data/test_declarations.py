"""Declared columns and classes, test and public files, persons, and `privfed init`."""

import json
import math
import re

import numpy as np
import pytest

import privfed
from accounting import Event, Plan
from accounting.pricing.gaussian import gaussian_epsilon
from accounting.pricing.groups import group_epsilon
from accounting.pricing.training import poisson_range
from privfed import InputError, Study
from privfed.experiment.planning import load_dataset, plan_cells
from tests.privfed.data import saved
from tests.privfed.tables import write

COLUMNS = {"Age": {"min": 0, "max": 80}, "dose": "ignore", "région": ["North", "île", "moon"], "site": "text"}


def load(data, **fields):
    return load_dataset(Study(data=data, label_column="outcome", **fields))


def with_persons():
    return saved.frame().assign(patient=[f"p{index // 3}" for index in range(300)])


def test_declared_columns_do_not_depend_on_the_data():
    dataset = load(saved.frame(), columns=COLUMNS, classes=["well", "ILL", "unknown"])
    age, region, _ = dataset.encoding.columns
    assert (age.centre, region.vocabulary) == (40, ("North", "île", "moon"))
    assert dataset.classes == ("well", "ILL", "unknown")
    for row, x, y in zip(saved.ROWS[1:], dataset.x, dataset.y, strict=True):
        place = {"north": "North", "île": "île"}.get(row[2], "(other)")
        assert (dataset.encoding.decode(x), y) == ([str(min(80, int(row[0]))), place, row[3]], row[4] == "ill")
    assert re.search(r"clamped to its bounds.*outside its list", " ".join(dataset.notes))
    assert f"{len(dataset.splits.public)} rows of your data" in " ".join(dataset.notes)
    assert "inferred" not in " ".join(dataset.notes)


def test_a_declared_number_is_kept_though_it_looks_like_a_row_number():
    frame = saved.frame().assign(rank=range(300))
    assert load(frame, columns={"rank": "number"}).x.shape[1] == load(frame).x.shape[1] + 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"columns": {"agee": "text"}}, "Did you mean 'age'"),
        ({"columns": {"age": {"min": 9, "max": 1}}}, "finite bounds"),
        ({"columns": {"site": "number"}}, "column 'site', line 1: 'A' is not a number"),
        ({"columns": {"outcome": "text"}}, "is no feature"),
        ({"classes": ["ill", "sick"]}, "another label, such as 'well'"),
        ({"classes": ["ill", "Ill"]}, "one value twice"),
        ({"test_data": saved.frame().drop(columns="age")}, "column 'age' is in only one"),
        ({"test_data": saved.frame(), "test_share": 0.5}, "keep one"),
        ({"person_column": "dose"}, "person column 'dose' is empty on line 4"),
        ({"person_column": "site", "public_data": saved.frame()}, "person 'A' has rows in two"),
    ],
)
def test_a_bad_declaration_gets_its_cause(fields, message):
    with pytest.raises(InputError, match=message):
        load(saved.frame(), **fields)


def test_test_and_public_files_are_used_whole_and_need_name_no_client(tmp_path):
    frame, files = saved.frame(), {"data": "own.csv", "test_data": "test.csv", "public_data": "public.csv"}
    for name, part in zip(files.values(), (frame[:200], frame[200:260], frame[260:]), strict=True):
        (part if name == "own.csv" else part.drop(columns="site")).to_csv(tmp_path / name, index=False)
    keys = {**files, "label_column": "outcome", "client_column": "site", "methods": "fedavg", "attacks": "none"}
    (tmp_path / "study.toml").write_text("".join(f'{key} = "{value}"\n' for key, value in keys.items()))
    study = Study.from_file(tmp_path / "study.toml", privacy="none", repeats=1)
    splits = load_dataset(study).splits
    assert [*splits.private, *splits.test, *splits.public] == list(range(300))
    (cell,) = privfed.run(study, workers=1).cells
    assert cell.per_client.names == ["A", "B", "C"]
    assert cell.accuracy > 0.8


@pytest.mark.parametrize("partition", ["iid", "dirichlet", "classes"])
def test_a_person_stays_in_one_split_and_one_client(partition):
    fields = {"label_column": "outcome", "person_column": "patient", "partition": partition, "methods": "fedavg"}
    study = Study(data=with_persons(), privacy="none", repeats=1, **fields)
    dataset = load_dataset(study)
    places = np.full(300, -1)
    places[dataset.splits.test], places[dataset.splits.private] = -2, plan_cells(study, dataset)[0].partition.owners
    assert (places.reshape(100, 3) == places[::3, None]).all()
    assert len(set(places)) == 7


def test_the_guarantee_is_also_stated_for_a_person(tmp_path):
    usual = {"label_column": "outcome", "person_column": "patient", "methods": "fedavg", "attacks": "none"}
    usual |= {"data": with_persons(), "epsilons": 1, "repeats": 1, "audit": False, "privacy": ["record", "client"]}
    record, client = privfed.run(Study(**usual), tmp_path, workers=1).cells
    assert (record.guarantee.person.rows, record.guarantee.person.clients) == (3, 1)
    assert 3 * record.guarantee.epsilon_pld < record.guarantee.person.epsilon < 4
    assert 1.5 < client.guarantee.person.epsilon < 2.5
    assert record.guarantee.person.statement in (tmp_path / "report.html").read_text(encoding="utf-8")
    spread = privfed.run(Study(**usual, client_column="site"), workers=1).cells[0].guarantee.person
    assert spread.clients == 3
    assert spread.epsilon > 3


@pytest.mark.parametrize("units", [1, 2, 5])
def test_no_bound_for_a_group_is_below_the_truth(units):
    whole, sampled = (Plan.repeated("sum", sample_rate=rate, steps=25, noise_multiplier=20) for rate in (1, 0.2))
    exact = gaussian_epsilon(units * 5 / 20, 1e-5)
    assert group_epsilon([whole, sampled], 1e-5, units) == pytest.approx(exact)
    assert exact < group_epsilon([whole, sampled], 1e-5, units, one_party=False) < 2 * exact
    least = poisson_range((Event(0.2, 20, 25),), 1e-5, units, True).lower
    assert 0 < least <= group_epsilon([sampled], 1e-5, units, replaced=True) < math.inf


def test_init_writes_a_study_that_reads_the_same_with_its_declarations_switched_on(tmp_path, cli):
    rows = [[cell.replace("île", 'île "x"\\') for cell in row] for row in saved.ROWS]
    data, path = write(tmp_path, rows), tmp_path / "studies/first.toml"
    assert cli("init", data, "--label-column", "Outcome", "--client-column", "site", "--out", path)[0] == 0
    text, inferred = path.read_text(encoding="utf-8"), json.loads(cli("inspect", path, "--json")[1])
    assert (inferred["rows"], inferred["clients"]) == (300, ["A", "B", "C"])
    assert 'data = "../patients.csv"' in text
    head, _, declarations = text.partition("# classes")
    path.write_text(head + "classes" + re.sub(r"\n# (?!Settings)", "\n", declarations), encoding="utf-8")
    assert json.loads(cli("inspect", path, "--json")[1])["columns"] == inferred["columns"]
    assert set(Study.from_file(path).columns) == {"age", "dose", "région"}
    status, _, error = cli("init", "--out", path)
    assert (status, "left as it is" in error) == (2, True)
