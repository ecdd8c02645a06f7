import numpy as np
import pandas as pd
import pytest

from privfed.data.description import describe
from privfed.errors import InputError
from privfed.experiment.planning import load_dataset
from privfed.study.study import Study
from privfed.study.template import write_template


def stays(rows=400, seed=0):
    generator = np.random.default_rng(seed)
    age = generator.integers(18, 90, rows)
    return pd.DataFrame(
        {
            "age": age,
            "sex": generator.choice(["f", "m"], rows),
            "ward": generator.choice(["A", "B", "C"], rows),
            "cost": (100 * age + generator.normal(0, 300, rows)).round(2),
        }
    )


def load(data, **keys):
    return load_dataset(Study(data=data, **{"label_column": "cost", "task": "regression", **keys}))


def test_a_target_is_scaled_by_public_rows_alone_and_clamped_except_in_test_rows():
    own, test, public = stays(), stays(50, 1), stays(100, 2)
    clean = load(own, test_data=test, public_data=public)
    own.loc[0, "cost"] = test.loc[0, "cost"] = 1e6
    found = load(own, test_data=test, public_data=public)
    assert found.target == clean.target
    assert found.target.centre == pytest.approx(public.cost.mean(), rel=0.01)
    assert (found.y.dtype, found.classes, found.y[0]) == (np.float32, (), 5)
    assert found.target.decode(found.y[found.splits.test]) == pytest.approx(test.cost.to_numpy(), rel=1e-5)
    assert np.bincount(found.strata[found.splits.public]).tolist() == [20] * 5


def test_declared_bounds_scale_a_target_and_rows_without_one_are_left_out(tmp_path):
    frame = stays()
    frame.loc[[3, 7], "cost"] = np.nan
    frame.to_csv(tmp_path / "stays.csv", sep=";", decimal=",", index=False)
    found = load(tmp_path / "stays.csv", columns={"Cost": {"min": 0, "max": 6000}})
    assert (len(found.y), found.target.centre) == (398, 3000)
    assert found.target.decode(found.y[found.splits.private]).max() == pytest.approx(6000)
    assert found.target.decode(found.y[found.splits.test]).max() > 8000
    assert "2 row(s) without a label" in found.notes[0]


def test_arrays_give_targets_and_groups():
    def arrays(frame):
        return {"x": frame[["age"]].to_numpy(), "y": frame[["cost"]].to_numpy(), "sex": frame.sex.to_numpy()}

    own, test = stays(), stays(50, 1)
    own.loc[0, "cost"] = np.nan
    found = load(arrays(own), test_data=arrays(test), label_column=None, group_columns=["sex", "x[0]"])
    both = pd.concat([own[1:], test])
    assert found.target.decode(found.y) == pytest.approx(both.cost.to_numpy(), rel=1e-5)
    assert np.array(found.groups[0].names)[found.groups[0].codes].tolist() == both.sex.tolist()
    assert len(found.groups[1].names) == 4


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"task": "classification"}, "give --task regression"),
        ({"label_column": "sex"}, "column 'sex', line 1: '.' is not a number"),
        ({"classes": ["a", "b"]}, "a regression has none"),
        ({"columns": {"cost": "ignore"}}, "only have a min and a max"),
        ({"group_columns": "name"}, "belong to a single person"),
        ({"group_columns": "pair", "person_column": "pair"}, "belong to a single person"),
        ({"group_columns": "sexx"}, "unknown group column 'sexx'"),
    ],
)
def test_refusals_name_the_cause(keys, message):
    with pytest.raises(InputError, match=message):
        load(stays().assign(name=[f"p{row}" for row in range(400)], pair=np.arange(400) // 2), **keys)


def test_groups_cover_every_row_and_name_no_single_person():
    frame = stays()
    frame.loc[0, "sex"], frame.loc[1, "sex"] = "marked", None
    columns = {"sex": "ignore", "age": {"min": 0, "max": 100}}
    found = load(frame, group_columns=["sex", "age", "ward"], client_column="ward", columns=columns)
    sex, age, ward = found.groups
    assert (sex.names, sex.codes[:2].tolist()) == (("f", "m", "(other)", "(missing)"), [2, 3])
    assert age.names == ("under 25", "25 to under 50", "50 to under 75", "75 or more")
    assert age.codes.tolist() == (frame.age // 25).tolist()
    assert (ward.codes == found.clients.codes).all()
    assert [column.name for column in found.encoding.columns] == ["age"]


def test_ranges_come_from_public_rows():
    public = stays(100, 2).assign(age=np.arange(100) // 2 + 20)
    (age,) = load(stays(), public_data=public, group_column="age").groups
    assert age.names == ("under 32", "32 to under 45", "45 to under 57", "57 or more")


def test_inspect_and_init_know_a_regression(tmp_path):
    stays().to_csv(tmp_path / "stays.csv", index=False)
    keys = {"label_column": "cost", "task": "regression", "group_column": ["sex"]}
    write_template(tmp_path / "study.toml", str(tmp_path / "stays.csv"), **keys)
    found = describe(Study.from_file(tmp_path / "study.toml").read())
    assert (found["task"], found["classes"], found["groups"]) == ("regression", [], {"sex": "2 categories: f, m"})
