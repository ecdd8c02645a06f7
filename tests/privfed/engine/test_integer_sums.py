"""A secure sum of integers at client level."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from typer.testing import CliRunner

import privfed
from accounting import OutsidePlanError, calibrate_plan
from accounting.mechanisms.integers import Lattice
from privfed import InputError, Study
from privfed.cli.app import app
from privfed.experiment.planning import load_dataset, plan_cells
from tests.privfed.engine.rounding import priced_before_rounding
from tests.privfed.engine.test_trust import multiplier, refuting, trained
from tests.privfed.stand_in import standing_in

HERE = Path(__file__).parent
INTEGERS = {"privacy": "client", "trust": "aggregation", "integers": True, "model": "linear", "clients": 8}
USUAL = {**INTEGERS, "repeats": 1, "epsilons": 8, "settings": {"rounds": 2}}


@pytest.fixture(scope="module")
def dataset():
    return load_dataset(Study(private_rows=160))


def planned(dataset, method="fedavg", **fields):
    method = str(HERE / method) if ":" in method else method
    return plan_cells(Study(methods=method, **{**USUAL, **fields}), dataset, references=False)[0]


def by_the_formula(z, bits, shares, turns, clients=8, honest=5, size=1024):
    """ε with the noise of so many shares, written out from Agarwal, Kairouz and Liu."""
    scale = math.sqrt(4**bits - 16 * clients) / (8 * math.sqrt(clients**2 / size + clients * z**2 / honest))
    l2 = min(scale + size**0.5, math.sqrt(scale**2 + size / 4 + scale + size**0.5 / 2))
    l1, v = min(size**0.5 * l2, l2**2), shares * (scale * z) ** 2 / honest

    def epsilon(a):
        rdp = a * l2**2 / (2 * v) + min(((2 * a - 1) * l2**2 + 6 * l1) / (4 * v**2), 3 * l1 / (2 * v))
        return turns * rdp + math.log1p(-1 / a) - math.log(1e-5 * a) / (a - 1)

    return min(map(epsilon, range(2, 257)))


def test_noise_is_calibrated_after_the_rounding_and_colluders_face_the_same_integers(dataset):
    cell = planned(dataset, bits=8, colluders=2, dropouts=1)
    assert multiplier(cell) > 1.25 * multiplier(planned(dataset, integers=None))
    shares = {0: 7, 1: 6, 2: 5, 7: 1}
    expected = {count: by_the_formula(multiplier(cell), 8, left, turns=2) for count, left in shares.items()}
    assert dict(cell.guarantee.collusion) == pytest.approx(expected)
    assert cell.guarantee.epsilon == pytest.approx(expected[2]) == pytest.approx(8, abs=0.001)
    assert (cell.guarantee.epsilon_pld, cell.guarantee.neighbours) == (None, "zero-out")


def test_the_server_gets_the_sum_modulo_the_width_with_every_share_in_it(dataset, monkeypatch):
    opened, original = [], Lattice.opened
    monkeypatch.setattr(Lattice, "opened", lambda *given: opened.append(original(*given)) or opened[-1])
    cell = planned(dataset, colluders=3, dropouts=1, settings={"rounds": 1, "server_learning_rate": 1.0})
    (one, (sent,)), (other, (again,)) = (trained(cell, dataset, run) for run in (0, 1))
    assert torch.allclose(8 * one, opened[0][0, :650], atol=1e-5)
    unit = math.sqrt(2) * multiplier(cell) * cell.settings["clip"]
    assert 8 * (one - other).std() / unit == pytest.approx(math.sqrt(2), rel=0.1)
    assert (sent.payload.delta - again.payload.delta).std() / unit == pytest.approx(0.5, rel=0.04)


def test_too_few_survivors_and_a_wrong_size_release_nothing(dataset):
    change, messages = trained(planned(dataset, "trusting.py:LosesTwo", dropouts=1), dataset)
    assert (change.any(), messages) == (False, [])
    with pytest.raises(OutsidePlanError, match="has 650 values"):
        trained(planned(dataset, "rounding.py:UnderstatesItsSize"), dataset)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"bits": 8, "epsilons": 1}, r"bits: at 8, the rounding alone costs ε = 3\.\d+.*at least 10 bits"),
        ({"bits": 3}, "bits must be from 4 to 32 for a sum of 8 clients"),
        ({"bits": 33}, "bits"),
        ({"bits": 12, "integers": None}, "Turn integers on"),
        ({"trust": "server"}, "trust 'aggregation'"),
        ({"privacy": "record"}, "privacy 'client'"),
    ],
)
def test_impossible_settings_are_refused_by_name(dataset, fields, words):
    with pytest.raises(InputError, match=words):
        planned(dataset, **fields)


def test_a_method_that_states_no_size_says_why_not(dataset):
    assert "not run with 16-bit integers at client level: its schedule gives no size" in (
        planned(dataset, "fedproto").unsupported
    )


def test_the_results_give_the_width_and_its_bytes():
    study = Study(methods="fedavg", **USUAL, bits=12, attacks="none", audit=False, references=False, private_rows=160)
    results = privfed.run(study, workers=1)
    (cell,) = results.cells
    assert (cell.bits, cell.bytes_sent) == (12, 2 * 8 * (650 * 4 + 1024 * 12 // 8))
    assert "sends 1,536 bytes" in cell.notes[-1]
    assert results.to_frame().bits.tolist() == [12]


@pytest.mark.parametrize(
    ("method", "bits"),
    [
        ("fedavg", 8),
        *(
            pytest.param(method, bits, marks=pytest.mark.sweep)
            for method in ("fedavg", "fedprox", "scaffold", "crfed")
            for bits in (10, 16, 32)
        ),
    ],
)
def test_it_passes_its_own_audit(dataset, method, bits):
    assert refuting(planned(dataset, method, bits=bits), dataset) == []


def test_noise_that_is_calibrated_before_the_rounding_is_refuted(dataset):
    cell = planned(dataset, bits=8)
    faulty = calibrate_plan(priced_before_rounding(cell.plans[0]), 8)
    assert "sensitivity" in refuting(replace(cell, plans=(faulty,)), dataset)


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["rounding.py:ShortNoise", "trusting.py:EqualShares"])
def test_short_or_equal_shares_are_refuted(dataset, method):
    assert "noise and sampling" in refuting(planned(dataset, method), dataset)


@pytest.mark.sweep
def test_it_gives_the_same_on_a_device(dataset):
    cell = planned(dataset)
    with standing_in() as (device, _):
        there = trained(cell, dataset)[0].cpu()
    assert not device.strays
    assert torch.allclose(there, trained(cell, dataset)[0], atol=1e-3)


@pytest.mark.sweep
def test_the_commands_take_the_flags(tmp_path):
    flags = "--method fedavg --privacy client --trust aggregation --integers --bits 12 --model linear --clients 8"
    flags += " --epsilon 8 --out"
    assert CliRunner().invoke(app, ["run", "--repeats", "1", *flags.split(), str(tmp_path / "run")]).exit_code == 0
    assert "fedavg (12-bit sum)" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert CliRunner().invoke(app, ["audit", *flags.split(), str(tmp_path / "audit")]).exit_code == 0
    assert "12-bit integers" in json.loads((tmp_path / "audit/audit.json").read_bytes())["subject"]
