"""Each membership attack on messages finds a leak where there is one, and none under heavy noise."""

import csv
from pathlib import Path

import pytest

from privfed.data.builtin import digits
from reports.summary import sections
from tests.privfed.threats.studies import found, study

PLANTED = Path(__file__).parents[1] / "auditing/planted.py"


@pytest.mark.parametrize(
    ("method", "attacks", "settings"),
    [
        ("fedavg", ["fedmia-loss", "fedmia-cosine", "local-models"], {"rounds": 8}),
        ("fedlap", ["synthetic-set"], {"rounds": 2}),
        ("desa", ["synthetic-set", "logits"], {"rounds": 3}),
        ("fedproto", ["class-vectors"], {"rounds": 2}),
        ("fedl2g", ["class-vectors"], {"rounds": 6}),
        ("feddistr", ["embeddings", "prompt-loss"], {"pretraining_steps": 400, "samples": 20, "classifier_steps": 1}),
    ],
)
def test_the_server_tells_members_from_messages_unless_they_are_noisy(method, attacks, settings):
    plain, noisy = study(method, attacks, clients=30, privacy=["none", "record"], epsilons=0.1, settings=settings).cells
    for name in attacks:
        assert found(plain)[name].auc_interval[0] > 0.55
        assert found(noisy)[name].auc < 0.56
        assert (found(noisy)[name].control, found(noisy)[name].covered, found(noisy)[name].violation) == (
            "passed",
            True,
            False,
        )


def test_a_participant_tells_members_from_the_global_models():
    plain, noisy = study("fedavg", ["trajectory"], privacy=["none", "record"], epsilons=0.1).cells
    assert found(plain, "participant")["trajectory"].auc > 0.58 > 0.55 > found(noisy, "participant")["trajectory"].auc


def test_a_participant_reads_the_logits_that_an_aggregator_releases():
    brief = {"rounds": 1, "matching_steps": 1, "local_steps": 1}
    results = study("desa", ["logits"], privacy="client", epsilons=1, clients=4, shadows=4, settings=brief)
    assert found(results.cells[0], "participant")["logits"].covered


def test_a_whole_client_shows_in_its_own_model_and_not_under_noise():
    assert study("local", ["whole-client"], clients=40, settings={"rounds": 5}).cells[0].attacks[0].auc > 0.95
    (attack,) = (
        study("fedavg", ["whole-client"], clients=100, privacy="client", epsilons=0.1, settings={"rounds": 5})
        .cells[0]
        .attacks
    )
    assert attack.covered
    assert attack.auc < 0.6


def test_one_record_clusters_give_their_records_away():
    settings = {
        "least_cluster_size": 1,
        "clusters": 8,
        "inversion_steps": 100,
        "draws": 2,
        "samples": 20,
        "pretraining_steps": 1000,
    }
    (cell,) = study("feddistr", ["prompt-loss"], clients=10, settings=settings).cells
    assert found(cell)["prompt-loss"].auc > 0.9


def test_a_leak_in_a_covered_view_is_flagged_as_a_violation(tmp_path):
    (cell,) = study(
        f"{PLANTED}:SendsItsRecords", ["synthetic-set"], tmp_path, privacy="record", epsilons=1, settings={"rounds": 1}
    ).cells
    assert found(cell)["synthetic-set"].violation
    assert "Violation: a membership attack on SendsItsRecords" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_strongest_attack_is_chosen_on_shadows_and_says_who_is_at_risk(tmp_path):
    results = study(
        "fedavg", ["loss", "rmia", "fedmia-loss", "local-models", "trajectory"], tmp_path, settings={"rounds": 20}
    )
    point, (cell,) = sections(results)[0].series[0].plain, results.cells
    loser = min(found(cell, "final-model").values(), key=lambda attack: attack.auc_on_shadows)
    loser.auc = 1.0
    assert point.strongest("final-model").first.name != loser.name
    assert cell.risk.attack == max(cell.attacks, key=lambda attack: attack.auc_on_shadows).name
    assert (len(cell.risk.clients), len(cell.risk.classes)) == (5, 10)
    labels = digits().labels.codes
    exposed = list(csv.DictReader((tmp_path / "exposed.csv").open(encoding="utf-8")))
    assert len(exposed) == 50
    assert all(str(labels[int(row["row"]) - 1]) == row["label"] for row in exposed)
    assert (tmp_path / "figures/leaks-none.svg").exists()
