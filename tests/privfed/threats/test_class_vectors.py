"""Class means and their derivatives give away members and small classes, unless they are noisy."""

import numpy as np
import pytest

from privfed import InputError
from privfed.threats.games.one_class import OneClass
from tests.privfed.tables import patients, write
from tests.privfed.threats.studies import EXAMPLES, found, study

BOTH = ["class-tracing", "class-inversion"]
BRIEF = {"settings": {"rounds": 1}, "shadows": 0, "test_share": 0.2, "references": False}
WIDE = {**BRIEF, "model": f"{EXAMPLES}/models.py:mlp_512", "settings": {"feature_width": 512, "rounds": 1}}
sweep = pytest.mark.sweep


def gain(attack):
    return attack.psnr - max(attack.class_mean.psnr, attack.nearest_public.psnr)


def inverted(method, fields=BRIEF, **settings):
    (cell,) = study(method, ["class-inversion"], attack_settings={"class-inversion": settings}, **fields).cells
    return found(cell)["class-inversion"]


@pytest.mark.parametrize(
    ("method", "least_auc", "least_gain"),
    [
        ("fedproto", 0.8, 6),
        pytest.param("fedl2g", 0.64, 2, marks=sweep),
        pytest.param("feddistill", 0.6, 1, marks=sweep),
    ],
)
def test_five_clients_leak_members_and_a_lone_record_unless_there_is_noise(method, least_auc, least_gain):
    plain, noisy = study(method, BOTH, privacy=["none", "record"], epsilons=1, **BRIEF).cells
    assert found(plain)["class-tracing"].auc > least_auc
    assert gain(found(plain)["class-inversion"]) > least_gain
    traced, rebuilt = (found(noisy)[name] for name in BOTH)
    assert (traced.control, traced.covered, traced.succeeded, traced.violation) == ("passed", True, False, False)
    assert traced.auc_ceiling > 0.5
    assert gain(rebuilt) < 0.5
    assert "a class of 1 record(s) at a client that has not trained" in rebuilt.note
    assert plain.unread_messages == noisy.unread_messages == []


def test_a_warm_up_gradient_leaks_members_and_a_lone_record():
    (cell,) = study("fedl2g", BOTH, private_rows=300, **BRIEF).cells
    assert found(cell)["class-tracing"].auc > 0.8
    assert gain(found(cell)["class-inversion"]) > 2


@sweep
@pytest.mark.parametrize("method", ["fedproto", "fedl2g"])
def test_the_private_form_is_read_rightly_so_that_it_is_the_noise_that_stops_the_attacks(method):
    every_record = {"rounds": 1, "sample_rate": 1.0, "local_steps": 1, "learning_rate": 0.05}
    (cell,) = study(method, BOTH, privacy="record", epsilons=1e5, **BRIEF | {"settings": every_record}).cells
    assert found(cell)["class-tracing"].auc > 0.65
    assert method == "fedl2g" or gain(found(cell)["class-inversion"]) > 6


@sweep
@pytest.mark.parametrize("method", ["fedproto", "fedl2g"])
def test_wide_features_give_a_record_back_and_a_large_class_hides_it(method):
    assert gain(inverted(method, WIDE)) > 8
    assert not inverted(method, WIDE, records=32, trials=4).succeeded


@sweep
@pytest.mark.parametrize("method", ["fedproto", "fedl2g"])
def test_a_reconstruction_says_nothing_of_another_record_of_its_class(method, monkeypatch):
    scored = OneClass.scored

    def against_others(self, name, guess, match, dataset, rows):
        others = np.roll(rows, 10, 0)
        assert (dataset.y[others[:, -1]] == dataset.y[rows[:, -1]]).all()
        return scored(self, name, guess, match, dataset, others)

    monkeypatch.setattr(OneClass, "scored", against_others)
    assert gain(inverted(method, WIDE, trials=20)) < 0


@sweep
def test_a_participant_reads_the_global_means_unless_the_aggregator_adds_noise():
    fields = {**BRIEF, "settings": {"rounds": 3}, "privacy": ["none", "client"], "clients": 5, "epsilons": 1}
    plain, noisy = study("fedproto", BOTH, **fields).cells
    for name in BOTH:
        assert found(plain, "participant")[name].succeeded
        hidden, open_to_the_server = found(noisy, "participant")[name], found(noisy)[name]
        assert (hidden.succeeded, hidden.covered, hidden.control) == (False, True, "passed")
        assert (open_to_the_server.succeeded, open_to_the_server.covered) == (True, False)


@sweep
@pytest.mark.parametrize("method", ["fedproto", "fedl2g"])
def test_clients_with_other_models_and_pooled_heads_are_traced(method):
    mixed = {"architectures": ["mlp-wide", "convnet-small", "model"], "pooled_head": True, "rounds": 2}
    (cell,) = study(method, BOTH, clients=10, **BRIEF | {"settings": mixed}).cells
    assert found(cell)["class-tracing"].auc > 0.65
    assert gain(found(cell)["class-inversion"]) > 0.5


@sweep
def test_a_row_of_a_table_comes_back_from_its_prototype(tmp_path):
    table = {**BRIEF, "data": write(tmp_path, patients(1500)), "label_column": "outcome"}
    attack = inverted("fedproto", table)
    assert attack.succeeded
    assert attack.columns_recovered > 0.9


@pytest.mark.parametrize(
    ("method", "settings", "reason"),
    [
        ("fedl2g", {"warmup_rounds": 0}, "Without warm-up"),
        ("fedl2g", {"form": "logit"}, "show no zeros"),
        pytest.param("fedavg", {}, "declares no class vectors", marks=sweep),
    ],
)
def test_it_says_why_it_does_not_apply(method, settings, reason):
    (cell,) = study(method, ["class-inversion"], references=False, settings={"rounds": 1, **settings}).cells
    assert not cell.attacks
    assert reason in cell.skipped_attacks[0].reason


def test_more_records_than_any_class_has_are_refused():
    with pytest.raises(InputError, match="no class has more than"):
        inverted("fedproto", records=500)
