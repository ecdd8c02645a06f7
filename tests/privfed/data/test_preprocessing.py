import json

import numpy as np
import pandas as pd
import pytest

from privfed.data.preprocessing import Preprocessing
from privfed.errors import InputError
from privfed.experiment.planning import load_dataset
from privfed.study.study import Study
from tests.privfed.data import saved


def visits(rows=120, seed=0):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "dose": np.where(np.arange(rows) % 7, generator.normal(2000, 500, rows).round(1), np.nan),
            "ward": generator.choice(["North", "South"], rows),
            "code": generator.choice([7, 11, 30], rows),
            "note": generator.choice(["feels well", "short of breath", "chest pain at rest"], rows),
            "y": np.arange(rows) % 2,
        }
    )


def stored(data, **keys):
    dataset = load_dataset(Study(data=data, **keys))
    return dataset, Preprocessing.from_json(json.loads(json.dumps(Preprocessing.of(dataset).to_json())))


def test_new_rows_are_encoded_as_in_training(tmp_path):
    frame = visits()
    frame.to_csv(tmp_path / "visits.csv", sep=";", decimal=",", index=False)
    dataset, steps = stored(tmp_path / "visits.csv", free_text="note", text_columns="code")
    other = frame.iloc[:, ::-1].rename(columns=str.upper).assign(WARD=frame.ward.str.upper(), CODE=frame.code * 1.0)
    as_written = pd.read_csv(tmp_path / "visits.csv", sep=";", dtype=str)
    for data in (frame, other.assign(unused=[[1]] * 120), as_written, frame.drop(columns="y").to_numpy()):
        assert np.array_equal(steps.inputs(data), dataset.x)
    assert np.array_equal(steps.inputs(frame[:1]), dataset.x[:1])
    odd = steps.inputs(frame[:2].assign(dose=["2.500", None], ward=["East", None]))
    assert [dataset.encoding.decode(row)[:2] for row in odd] == [["2500", "(other)"], ["(missing)", "(missing)"]]


def test_private_rows_leave_no_trace():
    keys = {"public_data": visits(60, 1), "free_text": "note"}
    other = visits(200, 2).assign(dose=lambda own: own.dose * 9, note="marked " * 3)
    other.loc[:1, "ward"] = ["nORTH.", "marked"]
    assert stored(visits(), **keys)[1].to_json() == stored(other, **keys)[1].to_json()


@pytest.mark.parametrize("values", [[3, 10], [True, False], [1.0, 2.0], [0.5, 2.5], ["01", "2"], ["ill", "well"]])
def test_labels_come_back_in_their_own_type(values):
    frame = visits().assign(y=values * 60)
    for data in (frame, (frame[["dose"]].to_numpy(), np.array(values * 60))):
        dataset, steps = stored(data)
        assert [(label, type(label)) for label in steps.labels(dataset.y[:2]).tolist()] == [
            (v, type(v)) for v in values
        ]


def test_a_regression_predicts_in_the_targets_units():
    dataset, steps = stored(visits(), label_column="code", task="regression")
    assert steps.labels(dataset.y) == pytest.approx(visits().code.to_numpy())


def test_arrays_and_images_are_encoded_as_in_training():
    rows = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    for x in (rows, saved.PIXELS):
        dataset, steps = stored((x, saved.LABELS))
        assert np.array_equal(steps.inputs(x), dataset.x)
    with pytest.raises(InputError, match="Scale them"):
        stored((saved.PIXELS / 255, saved.LABELS))[1].inputs(saved.PIXELS)


def test_refusals_name_the_cause():
    _, steps = stored(visits())
    for data, message in (
        (visits().drop(columns=["dose", "code"]), "lacks the column.s. 'dose', 'code'"),
        (visits()[["y"]], "lacks the column"),
        (visits()[:0], "no rows"),
        (visits().assign(dose="high"), "column 'dose', line 1: 'high' is not a number"),
        (np.zeros((2, 3)), "rows of 4 values .dose, ward, code, note"),
    ):
        with pytest.raises(InputError, match=message):
            steps.inputs(data)
    with pytest.raises(InputError, match="damaged"):
        Preprocessing.from_json({**steps.to_json(), "encoding": {"kind": "table"}})
