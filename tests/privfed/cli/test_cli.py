import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import accounting
from privfed.cli.output import print_table
from privfed.study import runner
from tests.privfed.tables import write

ROOT = Path(__file__).parents[3]
QUESTION = ("--sample-rate", 0.01, "--steps", 1000, "--delta", 1e-5)


def python(*arguments, cwd=ROOT):
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, check=False)


def test_epsilon_prints_json_alone_and_loads_no_torch():
    done = python("-X", "importtime", "-m", "privfed", "epsilon", *QUESTION, "--noise-multiplier", 1, "--json")
    assert json.loads(done.stdout) == {
        "rdp": pytest.approx(2.101, abs=1e-3),
        "pld": pytest.approx(1.828, abs=1e-3),
        "risk": pytest.approx({"caught_at_1_percent": 0.02913, "advantage": 0.16102, "auc": 0.61485}, abs=1e-4),
    }
    assert all(line.startswith("import time:") for line in done.stderr.splitlines())
    assert "torch" not in {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_infinite_and_missing_figures_are_strict_json(cli):
    bare = json.loads(cli("epsilon", *QUESTION, "--noise-multiplier", 0, "--json")[1])
    assert (bare["rdp"], bare["pld"], bare["risk"]["caught_at_1_percent"]) == ("inf", "inf", pytest.approx(1, abs=1e-4))
    assert json.loads(cli("epsilon", *QUESTION, "--noise-multiplier", 0.1, "--json")[1])["pld"] is None
    assert "not computed" in cli("epsilon", *QUESTION, "--noise-multiplier", 0.1)[1]


def test_calibrate_answers_as_json_and_as_a_table(cli):
    noise = accounting.calibrate(0.01, 1000, 1)
    assert json.loads(cli("calibrate", *QUESTION, "--epsilon", 1, "--json")[1]) == {"noise_multiplier": noise}
    assert str(noise) in cli("calibrate", *QUESTION, "--epsilon", 1)[1]


def test_calibrate_meets_a_risk_and_says_what_epsilon_that_is(cli):
    question = ("calibrate", "--sample-rate", 0.25, "--steps", 80, "--caught", 0.05, "--false-alarms", 0.01)
    found = json.loads(cli(*question, "--json")[1])
    assert (found["noise_multiplier"], found["rdp"]) == pytest.approx((3.389, 3.178), abs=0.002)
    assert 0.0499 < found["risk"]["caught_at_1_percent"] <= 0.05
    assert "1 in 100 outsiders can find at most 5." in cli(*question)[1]


def test_methods_and_inspect_list_what_there_is(cli, tmp_path):
    assert "scaffold" in cli("methods")[1]
    found = json.loads(cli("inspect", write(tmp_path), "--label-column", "outcome", "--json")[1])
    assert (found["rows"], found["classes"]) == (300, ["ill", "well"])
    assert [column["kind"] for column in found["columns"]] == ["numeric", "numeric", "text", "text"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("epsilon --sample-rate nan --noise-multiplier 1 --steps 1", "--sample-rate"),
        ("epsilon --sample-rate 0.1 --noise-multiplier 1 --steps 2.5", "--steps"),
        ("calibrate --sample-rate 0.1 --steps 1 --epsilon inf", "--epsilon"),
        ("report nowhere", "results.json"),
        ("calibrate --sample-rate 0.1 --steps 1", "--caught"),
        ("calibrate --sample-rate 0.1 --steps 1 --epsilon 1 --caught 0.05", "one target"),
        ("calibrate --sample-rate 0.1 --steps 1 --caught 5", "--caught"),
        ("calibrate --sample-rate 0.1 --steps 1 --caught 0.05 --false-alarms 0", "--false-alarms"),
        ("run --epsilon -1", "epsilon"),
        ("run --epsilon nan", "epsilon"),
        ("run --epsilon 1e-9", "can't be reached"),
        ("run --delta 1", "delta"),
        ("run --clients 0", "clients"),
        ("run --clients 5000", "at most 1258 clients"),
        ("run --workers 0", "workers"),
        ("run --seed -1", "seed"),
        ("run --privacy user", "privacy"),
        ("run --method fedvag", "Did you mean 'fedavg'"),
        ("run --method gone.py:Mine", "no file"),
        ("run --model resnet", "unknown model"),
        ("run --method fedavg --variant published", "variant"),
        ("run --attack lirra", "Did you mean 'lira'"),
        ("run --attack lira --shadows 2", "at least 4"),
        ("run --attack none --attack loss", "'none'"),
        ("run --data gone.csv", "does not exist"),
        ("run --data patients.csv", "--label-column 'outcome'"),
        ("run --data patients.csv --label-column result", "label_column 'result'"),
        ("run --data patients.csv --label-column outcome --client-column ward", "client_column 'ward'"),
        ("run --data patients.csv --label-column outcome --model convnet", "found (n, "),
        ("run patients.csv", "use --data"),
        ("run --out patients.csv", "out:"),
    ],
)
def test_bad_input_exits_with_status_2_before_any_training(cli, tmp_path, monkeypatch, command, named):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runner, "run_cells", lambda *_: pytest.fail("training started"))
    write(tmp_path)
    status, output, errors = cli(*command.split())
    assert (status, output) == (2, "")
    assert named in errors
    assert [path.name for path in tmp_path.iterdir()] == ["patients.csv"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("shadow = 4", "Did you mean 'shadows'"),
        ("clients = 'five'", "clients"),
        ("clients = true", "clients"),
        ("format = 2", "Upgrade"),
        ("partition = 'column'", "client_column"),
        ("partition = 'iid'\ndirichlet_alpha = 0.1", "dirichlet_alpha"),
        ("[settings]\nround = 3", "Did you mean 'rounds'"),
        ("[settings]\nrounds = 0", "rounds"),
        ("[settings]\nclip = nan", "clip"),
        ("[settings]\nrecord = 3", "record"),
        ("[settings]\nbatch_size = 8\nsample_rate = 0.1", "keep one"),
        ("[settings.fedavg]\nmu = 1", "'mu'"),
        ("[settings.clinet]\nrounds = 1", "Did you mean 'client'"),
        ("", "is empty"),
        ("data = ", "line 1"),
    ],
)
def test_a_bad_study_file_names_its_key(cli, tmp_path, text, named):
    (tmp_path / "study.toml").write_text(text + "\n")
    status, _, errors = cli("run", tmp_path / "study.toml", "--out", tmp_path / "out")
    assert status == 2
    assert named in errors


def test_a_crash_has_its_own_status(cli, monkeypatch):
    monkeypatch.setattr(accounting, "calibrate", lambda *_: 1 / 0)
    status, _, errors = cli("calibrate", *QUESTION, "--epsilon", 1)
    assert status == 70
    assert "Traceback" not in errors


def test_importing_prints_nothing_and_reports_need_no_torch(tmp_path):
    (tmp_path / "reports").mkdir()
    done = python(
        "-c", "import sys, privfed, reports.page; assert 'torch' not in sys.modules; privfed.run", cwd=tmp_path
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_users_module_that_shadows_ours_is_named(tmp_path):
    (tmp_path / "attacks.py").touch()
    assert (
        "attacks.py shadows privfed's own top-level package 'attacks'"
        in python("-c", "import privfed", cwd=tmp_path).stderr
    )


def test_the_wheel_runs_the_main_job_by_itself(tmp_path):
    assert python("-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path).returncode == 0
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = "import reports, privfed.cli.app; print(reports.__file__); privfed.cli.app.main()"
    flags = ["--method", "fedavg", "--privacy", "none", "--attack", "none", "--repeats", 1, "--workers", 1]
    done = python("-c", script, "run", *flags, cwd=tmp_path / "site")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(str(tmp_path))
    assert (tmp_path / "site/privfed-run/report.html").stat().st_size > 10_000


def test_a_table_breaks_no_word_that_there_is_room_for(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "50")
    row = ("messages, personal-models", "0.517 inconclusive", "not refuted")
    print_table(("covers", "AUC", "audit"), [row])
    printed = capsys.readouterr().out
    assert [word for word in ("personal-models", "inconclusive", "not refuted") if word not in printed] == []
