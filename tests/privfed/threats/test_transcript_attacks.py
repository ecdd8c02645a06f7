"""Each attack on messages finds a leak where there is one, and none under heavy noise."""

import csv
from pathlib import Path

import numpy as np
import pytest

import privfed
from attacks import membership
from privfed.data.builtin import digits
from privfed.threats.attack_names import TRANSCRIPT_ATTACKS
from reports.summary import sections
from tests.privfed.tables import patients, write

PLANTED = Path(__file__).parents[1] / "auditing/planted.py"
EXAMPLES = Path(__file__).parents[3] / "examples"


def study(method, attacks, out=None, **fields):
    usual = {"privacy": "none", "repeats": 1, "audit": False, "shadows": 6, "test_share": 0.7}
    return privfed.run(privfed.Study(methods=method, attacks=attacks, **{**usual, **fields}), out, workers=1)


def found(cell, observer="server"):
    return {attack.name: attack for attack in cell.attacks if attack.observer == observer}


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
    results = study("fedavg", ["loss", "rmia", *TRANSCRIPT_ATTACKS], tmp_path, settings={"rounds": 20})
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


def test_batches_come_back_without_dp_and_not_with_it(monkeypatch):
    monkeypatch.setattr("privfed.threats.reconstruction.batch_inversion._DENSE_STEPS", 300)
    plain, noisy = (
        found(cell)
        for cell in study(
            "fedavg",
            ["batch", "multi-step", "imprint"],
            privacy=["none", "record"],
            epsilons=8,
            test_share=0.2,
            settings={"rounds": 40},
        ).cells
    )
    assert list(plain) == ["batch", "multi-step", "imprint", "imprint-sum"]
    assert min(plain["imprint"].exact_share, plain["imprint-sum"].exact_share) >= 0.8
    for name, attack in plain.items():
        assert attack.psnr > max(18, attack.class_mean.psnr + 3)
        assert noisy[name].psnr < noisy[name].class_mean.psnr
        assert not noisy[name].inconclusive


def test_real_initialisation_is_found_by_nearest_record_search():
    plain, noisy = study(
        "fedlap", ["nearest-record"], privacy=["none", "record"], epsilons=8, settings={"rounds": 1, "image_rate": 0.01}
    ).cells
    assert found(plain)["nearest-record"].psnr > 30
    assert not found(noisy)["nearest-record"].succeeded


@pytest.mark.parametrize("method", ["fedavg", "desa", "feddm", "fedl2g", "fedproto"])
def test_classes_show_in_each_kind_of_message(method):
    plain, noisy = study(
        method, ["classes"], partition="classes", privacy=["none", "record"], epsilons=0.05, settings={"rounds": 2}
    ).cells
    assert max(attack.presence_auc for attack in plain.attacks) > 0.95
    assert not any(attack.succeeded for attack in noisy.attacks)


def test_the_shares_of_two_classes_show_in_an_update(tmp_path):
    table = {"data": write(tmp_path, patients(1500)), "label_column": "outcome", "test_share": 0.2}
    (cell,) = study("fedavg", ["classes"], clients=10, dirichlet_alpha=1.0, min_client_size=20, **table).cells
    assert cell.attacks[0].share_error < 0.6 * cell.attacks[0].share_error_of_guess


@pytest.mark.sweep
def test_a_study_record_comes_back_from_wide_warm_up_messages_unless_they_are_noisy():
    wide = {"model": f"{EXAMPLES}/models.py:mlp_512", "settings": {"feature_width": 512, "rounds": 1}}
    cells = study("fedl2g", ["warm-up"], privacy=["none", "record"], epsilons=8, test_share=0.2, **wide).cells
    plain, noisy = (found(cell)["warm-up-study"] for cell in cells)
    assert plain.psnr > plain.nearest_public.psnr + 8
    assert (noisy.succeeded, noisy.control) == (False, "passed")


def test_a_row_comes_back_column_by_column(tmp_path):
    table = {"data": write(tmp_path), "label_column": "outcome", "test_share": 0.2}
    (cell,) = study("fedavg", ["analytic"], tmp_path / "out", **table).cells
    assert min(found(cell)["analytic"].class_mean.by_column) < 0.5
    assert "<th>région</th>" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert found(cell)["analytic"].by_column == [1, 1, 1, 1]
    assert found(cell)["analytic"].samples is None


@pytest.mark.parametrize("likeness", [-0.9, 0, 0.9])
def test_the_chance_band_holds_its_level_however_the_targets_scores_are_related(likeness):
    generator, outside = np.random.default_rng(0), []
    for _ in range(400):
        scores = generator.multivariate_normal([0, 0], [[1, likeness], [likeness, 1]], 200).T
        result = membership.evaluate(
            scores, membership.paired_halves(2, 200, generator), np.tile(np.arange(200), 2), ()
        )
        outside.append(not result.chance_band[0] <= result.auc <= result.chance_band[1])
    assert 0.02 <= np.mean(outside) <= 0.08


def test_fedmia_matches_hand_computed_scores():
    others = np.array([[0.0, 1], [2, 1], [np.nan, 1]])
    assert membership.fedmia([1 + 0.5**0.5, 1], others) == pytest.approx([0.8413, 0.5], abs=1e-4)
    with_outlier = np.r_[np.tile([-1.0, 1], 10), 99][:, None]
    assert membership.fedmia([1.0], with_outlier, drop_outliers=True) == pytest.approx([0.8413], abs=1e-4)
