"""Each attack on records and classes finds them where no noise hides them, and not where it does."""

import pytest

from tests.privfed.tables import patients, write
from tests.privfed.threats.studies import EXAMPLES, found, study


def test_batches_come_back_without_dp_and_not_with_it():
    plain, noisy = (
        found(cell)
        for cell in study(
            "fedavg",
            ["batch", "multi-step", "imprint"],
            privacy=["none", "record"],
            epsilons=8,
            test_share=0.2,
            settings={"rounds": 40},
            attack_settings={"batch": {"steps": 150}, "multi-step": {"steps": 100}},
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
