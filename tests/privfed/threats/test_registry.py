"""A user's own attack runs as a built-in one does."""

import logging
import shutil
from pathlib import Path

import pytest

import privfed
from privfed.threats.games import membership
from privfed.threats.registry import ATTACKS
from reports import wording
from reports.summary import sections
from tests.privfed.threats.studies import EXAMPLES, found, study

SENDERS, EXAMPLE = Path(__file__).with_name("senders.py"), EXAMPLES / "falling_loss.py"
BRIEF = {"settings": {"rounds": 1}}


def test_the_example_finds_members_without_dp_and_not_with_it():
    fields = {"privacy": ["none", "record"], "epsilons": 0.1, "clients": 10, "settings": {"rounds": 3}}
    results = study("fedavg", [f"{EXAMPLE}:FallingLoss"], **fields)
    plain, noisy = (found(cell)["falling-loss"] for cell in results.cells)
    assert plain.auc > 0.6 > 0.55 > noisy.auc
    assert (noisy.control, noisy.covered, noisy.violation) == ("passed", True, False)
    assert wording.attack_name(sections(results)[0].series[0].plain.strongest("server")) == "falling-loss"
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 50


def test_a_study_file_names_an_attack_that_workers_run_and_a_resume_keeps(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("reports.render", lambda *_: None)
    shutil.copy(EXAMPLE, tmp_path / "mine.py")
    (tmp_path / "s.toml").write_text(
        "method = 'fedavg'\nprivacy = 'none'\nrepeats = 1\nshadows = 4\nattack = 'mine.py:FallingLoss'\n"
        "[settings]\nrounds = 2\n[attack_settings.falling-loss]\nevery = 1\n"
    )

    def run(workers=1, **changes):
        caplog.clear()
        with caplog.at_level(logging.INFO, "privfed"):
            results = privfed.run(
                privfed.Study.from_file(tmp_path / "s.toml", **changes), tmp_path / "o", workers=workers
            )
        return results.cells[0].attacks[0].auc, "2 of 2 cells are kept" in caplog.text

    first, _ = run(workers=2)
    assert run() == (first, True)
    assert run(attack_settings={"falling-loss": {"every": 2}})[0] != first
    (tmp_path / "mine.py").write_text(
        EXAMPLE.read_text(encoding="utf-8").replace("return self.drops", "return 0 * self.drops"), "utf-8"
    )
    assert run() == (0.5, False)


def test_a_game_trains_once_for_all_its_attacks(monkeypatch):
    stacks, run_stack = [], membership.run_stack
    monkeypatch.setattr(membership, "run_stack", lambda *given: stacks.append(len(given[2])) or run_stack(*given))
    (cell,) = study("fedavg", ["lira", "fedmia-loss", f"{EXAMPLE}:FallingLoss"], shadows=4, **BRIEF).cells
    assert (stacks, len(cell.attacks)) == ([6], 3)


def test_a_users_attack_reads_a_users_payload():
    (cell,) = study(f"{SENDERS}:Tallies", [f"{SENDERS}:ReadsTallies"], partition="classes", **BRIEF).cells
    assert (cell.attacks[0].presence_auc, cell.attacks[0].control, cell.unread_messages) == (1, "passed", [])


def test_an_attack_that_changes_what_it_hears_weakens_no_other():
    (cell,) = study("fedavg", [f"{SENDERS}:Vandal", "labels"], **BRIEF).cells
    assert [attack.control for attack in cell.attacks] == ["failed", "passed"]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("Raises", "Raises raised ZeroDivisionError at senders.py, line"),
        ("Misshapen", "signals of shape (3,), and its game needs (2, "),
        ("Silent", "finish returned nothing"),
        ("WrongGuess", "needs GuessedRecords or GuessedLabels"),
    ],
)
def test_an_attack_that_goes_wrong_fails_its_cell_and_says_how(name, said):
    (cell,) = study("fedavg", [f"{SENDERS}:{name}"], **BRIEF).cells
    assert (cell.status, said in cell.reason) == ("failed", True), cell.reason


@pytest.mark.parametrize(
    ("attack", "said"),
    [
        ("gone.py:Mine", "no file"),
        (f"{SENDERS}:Nobody", "unknown attack in senders.py"),
        (f"{SENDERS}:Plain", "subclass of privfed.threats.Attack"),
        (f"{SENDERS}:Gameless", "needs a game"),
        (f"{SENDERS}:Deaf", "hears nothing"),
        (f"{SENDERS}:Misread", "tuple of payload types"),
        (f"{SENDERS}:Misplaced", "`observers`"),
        (f"{SENDERS}:Impostor", "'lira' names two attacks"),
        (f"{EXAMPLE}:FallingLoss", "at least 4"),
    ],
    ids=lambda text: text.rpartition(":")[2],
)
def test_a_bad_attack_is_refused_before_any_training(cli, tmp_path, attack, said):
    status, _, errors = cli("run", "--attack", attack, "--shadows", 2, "--out", tmp_path / "out")
    assert (status, said in errors, (tmp_path / "out").exists()) == (2, True, False), errors


@pytest.mark.parametrize(("tables", "said"), [({"cosine": {"step": 1}}, "'steps'"), ({"cosin": {}}, "'cosine'")])
def test_mistyped_settings_are_refused(tables, said):
    with pytest.raises(privfed.InputError, match=f"Did you mean {said}"):
        study("fedavg", ["cosine"], attack_settings=tables)


def test_every_attack_is_listed_and_documented(cli):
    listed, page = cli("attacks", "--json")[1], (EXAMPLES.parent / "docs/attacks.md").read_text(encoding="utf-8")
    assert [name for name in ATTACKS if f'"{name}"' not in listed or f"`{name}`" not in page] == []
