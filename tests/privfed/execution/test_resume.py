"""Nothing is lost, whatever stops a run. The runs that are stopped are real processes."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import privfed
import reports
from privfed import InputError, Study
from tests.privfed.execution.troubled import comparable
from tests.privfed.tables import patients, write

TROUBLED = Path(__file__).parent / "troubled.py"


@pytest.fixture
def study(tmp_path):
    def make(method="Logged", **fields):
        data = tmp_path / "patients.csv"
        usual = {"data": data if data.exists() else write(tmp_path), "label_column": "outcome", "privacy": "record"}
        usual |= {"attacks": "loss", "audit": False, "repeats": 1, "epsilons": [1, 2, 3]}
        settings = {"rounds": 3, "notes": str(tmp_path)}
        return Study(methods=f"{TROUBLED}:{method}", **{"settings": settings, **usual, **fields})

    return make


def trained(tmp_path):
    """The ε of the runs since the last call."""
    log = tmp_path / "log"
    found = set(map(float, log.read_text().split())) if log.exists() else set()
    log.unlink(missing_ok=True)
    return found


def start(tmp_path, study, workers, **options):
    (tmp_path / "study.toml").write_text(study.to_toml())
    command = [sys.executable, "-m", "privfed", "run", "study.toml", "--out", "out", "--workers", str(workers)]
    return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, start_new_session=True, **options)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    "stop", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.sweep)], ids=lambda stop: stop.name
)
def test_a_stopped_run_resumes_to_the_results_of_an_unbroken_one(tmp_path, study, stop):
    unbroken = privfed.run(study(), workers=1)
    (tmp_path / "hold").touch()
    with start(tmp_path, study(), 2, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        try:
            wait_until(lambda: (tmp_path / "waiting").exists() and len([*tmp_path.glob("out/.privfed/cell-*")]) >= 2)
            with pytest.raises(InputError, match="another run is writing"):
                privfed.run(study(), tmp_path / "out", workers=1)
            workers = psutil.Process(process.pid).children()
        finally:
            (os.killpg if stop == signal.SIGINT else os.kill)(process.pid, stop)
        wait_until(lambda: all(map(has_ended, workers)))
        error = process.stderr.read()
    if stop == signal.SIGINT:
        assert (process.returncode, "the same command goes on" in error, "Traceback" in error) == (130, True, False)
    (tmp_path / "hold").unlink()
    trained(tmp_path)
    privfed.run(study(), tmp_path / "out", workers=1)
    assert trained(tmp_path) == {3, float("inf")}
    assert comparable(reports.load(tmp_path / "out")) == comparable(unbroken)


def test_a_run_that_cannot_write_says_so_and_resumes(tmp_path, study):
    def full_after_the_cells():
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    with start(tmp_path, study(), 1, preexec_fn=full_after_the_cells) as process:
        error = process.stderr.read()
    assert (process.returncode, "Free some space" in error, "Traceback" in error) == (2, True, False)
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".privfed"]
    trained(tmp_path)
    resumed = privfed.run(study(), tmp_path / "out", workers=1)
    assert trained(tmp_path) == set()
    assert comparable(resumed) == comparable(privfed.run(study(), workers=1))


def test_only_what_changed_is_computed(tmp_path, study, monkeypatch):
    monkeypatch.setattr(reports, "render", lambda *_: None)

    def computed(fresh=False, **fields):
        privfed.run(study(**{"epsilons": [1], **fields}), tmp_path / "out", workers=1, fresh=fresh)
        return trained(tmp_path) - {float("inf")}

    assert (computed(), computed(), computed(epsilons=[1, 8]), computed(fresh=True)) == ({1}, set(), {8}, {1})
    for change in ({"seed": 1}, {"delta": 1e-6}, {"attacks": "analytic"}, {"clients": 3}, {"split_seed": 1}):
        assert computed(**change) == {1}
    assert computed(show_records=True) == {1}
    assert computed() == set()
    assert not [*tmp_path.glob("out/.privfed/*-with-records*")]
    for stored in tmp_path.glob("out/.privfed/cell-*"):
        stored.write_bytes(stored.read_bytes()[:-9])
    assert computed() == {1}
    rows = patients()
    rows[9][0] = "17"
    write(tmp_path, rows)
    assert computed() == {1}
    monkeypatch.setattr("privfed.execution.store.code_version", lambda: "a later one")
    assert computed() == {1}


def test_a_change_to_a_module_that_the_model_imports_is_seen(tmp_path, study):
    (tmp_path / "net.py").write_text("from resumed_layers import make\n")
    sent = []
    for name in ("mlp", "linear"):
        (tmp_path / "resumed_layers.py").write_text(f"from privfed.models.catalogue import {name} as make")
        own = study(model=f"{tmp_path}/net.py:make", epsilons=1, attacks="none")
        sent.append(privfed.run(own, tmp_path / "out", workers=1).cells[0].bytes_sent)
    assert sent[0] > 10 * sent[1]


@pytest.mark.sweep
def test_a_killed_worker_changes_nothing_and_a_cell_that_kills_every_worker_fails_alone(tmp_path, study):
    fields = {"method": "Killed", "attacks": "none"}
    unbroken = comparable(privfed.run(study(**fields), workers=1))
    (tmp_path / "once").touch()
    assert comparable(privfed.run(study(**fields), workers=2)) == unbroken
    assert not (tmp_path / "once").exists()
    (tmp_path / "always").touch()
    results = privfed.run(study(**fields, epsilons=[3, 1]), tmp_path / "out", workers=2)
    assert [(cell.epsilon, "worker process died" in cell.reason) for cell in results.failed] == [(3, True)]
    (tmp_path / "always").unlink()
    assert not privfed.run(study(**fields, epsilons=[3, 1]), tmp_path / "out", workers=1).failed


def test_a_folder_of_a_later_version_is_left_alone(tmp_path, study):
    (tmp_path / "out/.privfed").mkdir(parents=True)
    (tmp_path / "out/results.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="later version"):
        privfed.run(study(), tmp_path / "out")
