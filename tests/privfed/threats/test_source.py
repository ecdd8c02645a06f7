"""`source` names a member's client more often than a non-member's, unless noise hides it."""

import pytest

from attacks.inference import Gap
from privfed import Study
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.threats.games.hidden_values import _against_ceiling
from tests.privfed.threats.studies import found, study

BRIEF = {"references": False, "settings": {"rounds": 4}}


def test_a_records_client_is_named_without_dp_and_not_with_it():
    cells = study("fedavg", ["source"], privacy=["none", "record"], epsilons=0.1, clients=10, **BRIEF).cells
    plain, noisy = (found(cell)["source"] for cell in cells)
    assert plain.member_accuracy > 0.2 > 0.15 > plain.non_member_accuracy
    assert (noisy.succeeded, noisy.control, noisy.covered, noisy.violation) == (False, "passed", True, False)
    assert noisy.non_member_accuracy < noisy.accuracy_ceiling < 0.2


@pytest.mark.sweep
def test_a_label_that_names_the_client_is_no_leak():
    (cell,) = study("fedavg", ["source"], partition="classes", **BRIEF).cells
    assert (found(cell)["source"].non_member_accuracy > 0.9, found(cell)["source"].control) == (True, "failed")


def test_a_gap_that_the_guarantee_forbids_is_a_violation():
    planned = Study(methods="fedavg", privacy="record", epsilons=0.1, repeats=1)
    (cell,) = plan_cells(planned, load_dataset(planned), references=False)
    assert _against_ceiling(Gap(0.5, 0.2, 0.02), cell) == (pytest.approx(0.221, abs=0.002), True)
    assert not _against_ceiling(Gap(0.25, 0.2, 0.02), cell)[1]


@pytest.mark.sweep
@pytest.mark.parametrize(("method", "clients", "said"), [("fedavg", 1, "two clients"), ("fedproto", 5, "No message")])
def test_it_is_skipped_without_updates_to_tell_apart(method, clients, said):
    (cell,) = study(method, ["source"], clients=clients, **BRIEF).cells
    assert (cell.attacks, said in cell.skipped_attacks[0].reason) == ([], True)


@pytest.mark.sweep
def test_of_two_messages_one_is_chosen_on_other_records_and_reported(tmp_path):
    (cell,) = study("scaffold", ["source"], tmp_path, clients=10, **BRIEF).cells
    attack = found(cell)["source"]
    assert (attack.succeeded, "strongest of 2 messages" in attack.note, cell.unread_messages) == (True, True, [])
    assert attack.members < 0.81 * sum(cell.per_client.records)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Tell which client holds a record" in page
    assert f"right for {attack.member_accuracy:.1%} of members" in page
    assert str(attack.member_accuracy) in (tmp_path / "attacks.csv").read_text(encoding="utf-8")


@pytest.mark.sweep
def test_at_client_level_the_servers_view_is_outside_the_guarantee():
    (cell,) = study("fedavg", ["source"], privacy="client", epsilons=8, clients=40, **BRIEF).cells
    attack = found(cell)["source"]
    assert (attack.succeeded, attack.covered, attack.accuracy_ceiling) == (True, False, None)


@pytest.mark.sweep
def test_what_secure_aggregation_hides_is_outside_its_guarantee():
    shared = {"privacy": "record", "epsilons": 8, "trust": "aggregation", "settings": {"rounds": 40}}
    (cell,) = study("fedavg", ["source"], clients=10, references=False, **shared).cells
    attack = found(cell)["source"]
    assert (attack.succeeded, attack.covered, attack.accuracy_ceiling) == (True, False, None)
