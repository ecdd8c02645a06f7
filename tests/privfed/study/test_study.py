import json
from statistics import fmean

import numpy as np
import pytest

import accounting
import privfed
import reports
from privfed import InputError, Study
from privfed.data.builtin import BUILT_IN
from privfed.data.options import BUILT_IN_NAMES
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.threats.scoring.controls import mark_controls
from tests.privfed.tables import patients, write

BRIEF = {"rounds": 2}


def run(**fields):
    return privfed.run(
        Study(**{"methods": "fedavg", "audit": False, "repeats": 1, "epsilons": 3, "attacks": "none", **fields}),
        workers=1,
    )


def attack(cell, name, observer=None):
    return next(found for found in cell.attacks if found.name == name and observer in (None, found.observer))


@pytest.mark.parametrize(("level", "clients", "least"), [("none", 5, 0.95), ("record", 5, 0.85), ("client", 250, 0.75)])
def test_default_settings_reach_their_accuracy_on_digits(level, clients, least):
    results = run(privacy=level, repeats=3)
    assert fmean(cell.accuracy for cell in results.cells) >= least
    assert {cell.clients for cell in (*results.cells, *results.references)} == {clients}


def test_default_settings_work_on_a_users_table(tmp_path):
    results = run(data=write(tmp_path, patients(1500)), label_column="outcome", client_column="site", privacy="record")
    (cell,) = results.cells
    assert cell.accuracy > 0.85 > 0.6 > results.data.majority_accuracy
    assert cell.per_client.names == ["A", "B", "C"]
    assert cell.worst_client_accuracy < cell.accuracy < max(cell.per_client.accuracy)


def test_every_baseline_runs_at_every_level_with_its_own_guarantee():
    results = run(methods=["fedavg", "fedprox", "scaffold", "local", "pooled"], clients=8, settings=BRIEF)
    assert [cell.status for cell in results.cells] == ["ok"] * 15
    assert results.references == []
    found = {(cell.method, cell.privacy): cell for cell in results.cells}
    for cell in (cell for cell in results.cells if cell.plan):
        (release,) = cell.plan
        recomputed = accounting.epsilon(release.sample_rate, release.noise_multiplier, release.steps)
        assert (cell.guarantee.epsilon, cell.guarantee.epsilon_pld) == recomputed
        assert 2.99 < recomputed.rdp <= 3
    assert found["fedavg", "none"].guarantee.basis == "none"
    assert found["scaffold", "record"].guarantee.trusted == []
    assert found["fedavg", "client"].guarantee.trusted == ["aggregator"]
    assert "messages" not in found["fedavg", "client"].guarantee.covers
    assert found["pooled", "record"].guarantee.trusted == ["curator"]
    alone = found["local", "client"]
    assert (alone.guarantee.epsilon, alone.model_covered, alone.bytes_sent) == (0, False, 0)


def test_lira_finds_members_and_beats_the_loss():
    (cell,) = run(privacy="none", attacks=["loss", "lira"], shadows=64).cells
    assert attack(cell, "lira").auc > max(0.58, attack(cell, "loss").auc)
    assert attack(cell, "lira").control == "passed"


def test_non_members_are_drawn_like_members():
    """Each client's model knows two classes, and overwhelming noise leaves nothing else to detect."""
    attacks = ["loss", "lira", "lira-offline", "rmia", "rmia-offline"]
    results = run(methods="local", privacy="record", epsilons=0.02, partition="classes", attacks=attacks, shadows=4)
    assert [abs(found.auc - 0.5) < 0.035 for found in results.cells[0].attacks] == [True] * 5


def test_an_attack_that_fails_without_dp_is_inconclusive():
    (cell,) = run(privacy="record", attacks="loss", settings={"rounds": 1, "learning_rate": 1e-9}).cells
    assert (attack(cell, "loss").control, attack(cell, "loss").inconclusive) == ("failed", True)


@pytest.mark.parametrize(("undefended", "is_inconclusive"), [(0.505, True), (0.514, True), (0.53, False)])
def test_an_attack_that_barely_works_without_dp_shows_nothing_about_dp(undefended, is_inconclusive):
    cells = run(privacy=["none", "record"], attacks="loss", settings=BRIEF).cells
    for cell, auc in zip(cells, (undefended, 0.5), strict=True):
        attack(cell, "loss").auc, attack(cell, "loss").chance_band = auc, (0.489, 0.511)
    mark_controls(cells)
    assert attack(cells[1], "loss").inconclusive == is_inconclusive


def test_inversion_succeeds_exactly_where_no_noise_protects():
    short = {"attack_settings": {"cosine": {"steps": 80}}, "settings": BRIEF}
    plain, record, client = run(attacks=["analytic", "labels", "cosine"], clients=20, **short).cells
    for cell, observer in ((plain, "server"), (plain, "participant"), (client, "server")):
        assert attack(cell, "analytic", observer).psnr >= 40
        assert attack(cell, "cosine", observer).psnr >= 20
        assert attack(cell, "labels", observer).label_accuracy == 1
        assert not attack(cell, "analytic", observer).covered
    for cell, observer in ((record, "server"), (client, "participant")):
        for found in (attack(cell, "analytic", observer), attack(cell, "cosine", observer)):
            assert found.psnr < found.class_mean.psnr
            assert (found.covered, found.control) == (True, "passed")


def test_a_users_records_are_shown_only_on_request(tmp_path):
    study = {
        "data": write(tmp_path),
        "label_column": "outcome",
        "privacy": "none",
        "attacks": "analytic",
        "settings": BRIEF,
    }
    hidden, shown = run(**study), run(**study, show_records=True)
    assert (hidden.data.originals, hidden.cells[0].attacks[0].samples) == (None, None)
    assert shown.cells[0].attacks[0].samples == shown.data.originals != []
    assert hidden.cells[0].attacks[0].columns_recovered == 1


def test_a_class_with_one_record_keeps_its_output(tmp_path):
    labels = np.r_[np.arange(99) % 2, 2]
    np.savez(tmp_path / "rare.npz", x=np.random.default_rng(0).normal(size=(100, 4)), y=labels)
    results = run(data=tmp_path / "rare.npz", privacy="record", attacks=["lira", "rmia"], shadows=4, settings=BRIEF)
    assert len(results.data.classes) == 3
    assert [cell.status for cell in results.cells] == ["ok"]


def test_results_depend_on_neither_workers_nor_order_nor_other_cells():
    fields = {"repeats": 1, "clients": 6, "attacks": ["lira", "analytic"], "shadows": 4, "settings": BRIEF}
    fields["methods"] = ["fedavg", "fedl2g"]

    def comparable(workers, **more):
        cells = privfed.run(Study(**fields, **more), workers=workers).cells
        return {(c.method, c.privacy): c.model_dump(exclude={"seconds"}) for c in cells if c.target_epsilon == 3}

    assert comparable(1, privacy=["record", "client"], epsilons=3) == comparable(
        2, privacy=["client", "record"], epsilons=[8, 3]
    )


def test_a_diverging_cell_is_recorded_and_the_others_go_on(tmp_path, cli):
    (tmp_path / "s.toml").write_text(
        "method = 'fedavg'\nepsilon = 3\n[settings]\nrounds = 3\n[settings.none]\nlearning_rate = 1e30\n"
    )
    flags = ["--privacy", "none", "--privacy", "record", "--attack", "loss", "--repeats", 1, "--workers", 1]
    status, _, errors = cli("run", tmp_path / "s.toml", *flags, "--out", tmp_path / "out")
    assert status == 4
    assert "diverged" in errors
    assert [cell.status for cell in reports.load(tmp_path / "out").cells] == ["failed", "ok"]
    assert "diverged" in (tmp_path / "out/report.html").read_text()


def test_the_resolved_study_repeats_the_run_and_a_new_recipe_replaces_it(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = Study(
        methods="fedavg",
        data=write(tmp_path).name,
        label_column="outcome",
        privacy="record",
        epsilons=3,
        attacks="lira",
        shadows=4,
        repeats=1,
        settings=BRIEF,
    )
    first = privfed.run(study, "out", workers=1)
    monkeypatch.chdir(tmp_path.parent)
    again = privfed.run(Study.from_file(tmp_path / "out/study.toml"), workers=1)
    assert again.cells[0].attacks == first.cells[0].attacks
    status, *_ = cli("run", tmp_path / "out/study.toml", "--privacy", "none", "--out", tmp_path / "out", "--workers", 1)
    assert status == 0
    assert json.loads((tmp_path / "out/results.json").read_text())["cells"][0]["guarantee"]["epsilon"] == "inf"
    assert not list((tmp_path / "out/figures").glob("*record*"))


def test_the_most_specific_settings_win():
    tables = {"rounds": 1, "mu": 0.5, "record": {"rounds": 2}, "fedprox": {"client": {"rounds": 4}, "clip": 3}}
    study = Study(methods=["fedavg", "fedprox"], clients=5, epsilons=3, repeats=1, settings=tables)
    cells = [cell for cell in plan_cells(study, load_dataset(study)) if not cell.is_reference]
    assert [cell.settings["rounds"] for cell in cells] == [1, 1, 2, 2, 1, 4]
    assert (cells[3].settings["mu"], cells[3].settings["clip"], cells[2].settings["clip"]) == (0.5, 3, 1)


USER_CODE = """
from torch import nn
from privfed.methods import FedAvg, Models

def factory(input_shape, classes):
    features = nn.Conv2d(1, 4, 3), nn.ReLU(inplace=True), nn.Dropout(0.1)
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(144, classes))

class Mine(FedAvg):
    levels = ("none", "record")

class Noiseless(FedAvg):
    def run(self, federation):
        return Models(federation.initial_weights())
"""


def test_a_users_model_and_methods_run_from_a_file(tmp_path):
    file = tmp_path / "mine.py"
    file.write_text(USER_CODE)
    results = run(model=f"{file}:factory", methods=[f"{file}:Mine", f"{file}:Noiseless"], clients=3, settings=BRIEF)
    assert [cell.status for cell in results.cells if cell.method == "Mine"] == ["ok", "ok", "unsupported"]
    assert [cell.status for cell in results.cells if cell.method == "Noiseless"] == ["ok", "failed", "failed"]


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="holds files"):
        privfed.run(Study(), tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_study_knows_every_built_in_data_set():
    assert set(BUILT_IN_NAMES) == set(BUILT_IN)
