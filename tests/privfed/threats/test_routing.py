"""A leak meets the same attacks in whatever form, name or order it is sent, or else it is listed as unread."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from privfed import Study
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.threats import routing
from privfed.threats.scoring.calibrations import UNCALIBRATED
from privfed.threats.scoring.membership import strongest_source
from privfed.threats.signs import signs_of
from tests.privfed.threats.studies import found, study

SENDERS = Path(__file__).with_name("senders.py")
ATTACKS = ["analytic", "labels", "fedmia-loss", "classes"]
BRIEF = {"partition": "classes", "settings": {"rounds": 1}}


def attacked(name, attacks=ATTACKS, out=None):
    (cell,) = study(f"{SENDERS}:{name}", attacks, out, **BRIEF).cells
    return cell


def figures(cell):
    by_name = {attack.name.split(" from ")[0]: attack for attack in cell.attacks}
    return by_name["labels"].label_accuracy, by_name["fedmia-loss"].auc, by_name["classes"].presence_auc


@cache
def plain():
    return figures(attacked("Plain"))


@pytest.mark.parametrize("name", ["Negated", "Trained", "TypedWeights", "TypedGradient", "Sparse"])
def test_an_update_is_inverted_in_every_form(name):
    cell = attacked(name)
    assert found(cell)["analytic"].psnr > 100
    assert figures(cell) == pytest.approx(plain(), abs=1e-3)
    assert (plain()[0], cell.unread_messages, cell.skipped_attacks) == (1, [], [])


@pytest.mark.parametrize("name", ["Decoy", "SameName"])
def test_a_decoy_that_is_sent_first_hides_nothing(name):
    cell = attacked(name, ["analytic", "labels", "classes"])
    assert (found(cell)["labels"].label_accuracy, cell.unread_messages) == (1, [])
    assert found(cell)["analytic"].psnr > 100
    assert "strongest of 2 messages" in found(cell)["analytic"].note
    assert sorted(attack.succeeded for attack in cell.attacks if attack.family == "classes") == [False, True]


def test_both_signs_are_tried_where_the_trial_leaves_a_doubt(monkeypatch):
    monkeypatch.setattr(routing, "signs_of", lambda *_: (1, -1))
    results = found(attacked("Negated"))
    assert results["labels"].label_accuracy == 1
    assert results["labels"].message == results["fedmia-loss"].message == "slope, negated"


@pytest.mark.parametrize(("name", "message", "signs"), [("Plain", "change", (1,)), ("Negated", "slope", (-1,))])
def test_the_sign_is_found_however_much_noise_the_cell_has(name, message, signs):
    noisy = Study(methods=f"{SENDERS}:{name}", privacy="record", epsilons=0.05, repeats=1, **BRIEF)
    cell = plan_cells(noisy, dataset := load_dataset(noisy), references=False)[0]
    assert (signs_of(cell, dataset, message, 1), signs_of(cell, dataset, "unsent", 1)) == (signs, (1, -1))


@pytest.mark.parametrize("federations", [2, 4])
def test_choosing_among_messages_finds_a_leak_and_invents_none(federations):
    generator = np.random.default_rng(0)

    def gap(leak):
        members = np.repeat(generator.random((federations // 2, 100)) < 0.5, 2, 0) ^ (np.c_[:federations] % 2 == 1)
        signals = {str(n): generator.normal(size=members.shape) + leak * members * (n == 3) for n in range(8)}
        scored = strongest_source(signals, members, UNCALIBRATED)
        return scored.scores[scored.members].mean() - scored.scores[~scored.members].mean()

    assert gap(3) > 2.5
    assert abs(np.mean([gap(0) for _ in range(50)])) < 0.06  # choosing on the scored members would give 0.2


def test_a_new_name_changes_no_attack():
    (old,), (new,) = (attacked(name, ["classes"]).attacks for name in ("Counts", "Renamed"))
    assert (old.name, new.name) == ("classes from class counts", "classes from label histogram")
    assert old.presence_auc == new.presence_auc == 1


def test_a_message_that_does_not_fit_its_type_is_unread():
    cell = attacked("LastLayer")
    assert (cell.attacks, cell.unread_messages) == ([], ["head"])


def test_unread_messages_and_attacks_that_did_not_apply_are_stored_and_shown(tmp_path):
    cell = attacked("Split", [*ATTACKS, "warm-up"], tmp_path)
    assert (cell.attacks, cell.unread_messages) == ([], ["entries", "places"])
    assert {skipped.name for skipped in cell.skipped_attacks} == {*ATTACKS, "warm-up"}
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "so no figure shows what they leak: “entries”, “places”" in page
    assert "No message of type Descent (an update of the whole model) reached the server" in page
    assert "no warm-up to replay" in page


def test_an_attack_says_why_it_does_not_fit_the_model():
    (cell,) = study(
        "fedavg", ["analytic"], model="convnet-small", clients=1, settings={"rounds": 1, "local_steps": 1}
    ).cells
    assert ([own.reason for own in cell.skipped_attacks], cell.unread_messages) == (
        ["The model's first layer is not linear."],
        ["update"],
    )
