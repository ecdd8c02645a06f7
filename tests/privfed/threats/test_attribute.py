"""`attribute` finds what a model memorised, and does not call knowledge of the population a leak."""

import pytest

import privfed
from tests.privfed.tables import patients, survey, write
from tests.privfed.threats.studies import found, study


def attacked(folder, rows, column, method="fedavg", out=None, **fields):
    table = {"data": write(folder, rows), "label_column": "outcome", "test_share": 0.1, "references": False}
    named = {"attack_settings": {"attribute": {"column": column}}, "settings": {"rounds": 5}}
    cells = study(method, ["attribute"], out, **{**table, **named, **fields}).cells
    return [found(cell, "final-model")["attribute"] for cell in cells]


def test_a_memorised_answer_comes_back_without_dp_and_not_with_it(tmp_path):
    private = {"privacy": ["none", "record"], "epsilons": 0.1, "clients": 1, "settings": {"rounds": 60}}
    plain, noisy = attacked(tmp_path, survey(1600, 8), "answer 0", public_share=0.4, **private)
    assert plain.member_accuracy > max(plain.non_member_accuracy, plain.prior_accuracy) + 0.05
    assert (noisy.succeeded, noisy.control, noisy.covered, noisy.violation) == (False, "passed", True, False)


def test_an_answer_that_the_others_give_away_is_no_leak(tmp_path):
    header, *rows = survey()
    (attack,) = attacked(tmp_path, [["copy", *header], *([row[1], *row] for row in rows)], "copy")
    assert min(attack.member_accuracy, attack.non_member_accuracy, attack.prior_accuracy) > 0.9
    assert (attack.succeeded, attack.inconclusive) == (False, True)


@pytest.mark.parametrize(
    ("column", "said"), [(None, "needs a column"), ("answer0", "Did you mean 'answer 0'"), ("age", "of categories")]
)
def test_a_bad_column_is_refused_before_any_training(tmp_path, column, said):
    with pytest.raises(privfed.InputError, match=said):
        attacked(tmp_path, survey(100), column, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_images_are_refused():
    with pytest.raises(privfed.InputError, match="needs a table"):
        study("fedavg", ["attribute"])


@pytest.mark.sweep
def test_personal_models_of_a_regression_are_attacked_and_reported(tmp_path):
    fields = {"label_column": "age", "task": "regression", "out": tmp_path / "out"}
    (attack,) = attacked(tmp_path, patients(600), "outcome", "local", **fields)
    assert attack.non_member_accuracy > 0.75
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "Tell a hidden column" in page
    assert f"{attack.prior_accuracy:.1%} of both without the model" in page
