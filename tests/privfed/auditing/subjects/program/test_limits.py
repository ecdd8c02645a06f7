"""What the recorder can't follow, programs that fail, and the user's folder."""

import json
import sys

import numpy as np
import pytest

import privfed
from privfed.auditing.subjects.program.data_file import Change, DataFile
from privfed.auditing.subjects.program.subject import run_config_of
from privfed.testing import assert_not_refuted
from tests.privfed.auditing.subjects.program.audits import HERE, assert_outcome, slow

COUNT = """
import sys
import numpy as np
flags = np.clip(np.load(sys.argv[1])["y"], 0, 1)
print(flags.sum() + np.random.default_rng().laplace(0, float(sys.argv[2])))
"""


def audited(folder, source, **claim):
    (folder / "train.py").write_text(source)
    return privfed.audit(script=folder / "train.py", **{"epsilon": 1, **claim})


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (
            "print('so far')\n1 / 0",
            "ZeroDivisionError: division by zero (train.py, line 2). Its last lines of output:\n    so far",
        ),
        ("import sys\nsys.exit('give --data')", "status 1. Its last lines of output:\n    give --data"),
        ("import os\nos._exit(4)", "status 4 at train.py, line 2"),
        ("import time\nprint('waiting')\ntime.sleep(99)", "did not finish in 2 s, and stood at train.py, line 3"),
        ("import socket\nsocket.getaddrinfo('localhost', 1)", "asked for the network (localhost, at train.py, line 2)"),
        (
            "import threading\ndef f(): pass\n(t := threading.Thread(target=f)).start(); t.join()",
            "can't follow threads",
        ),
        (
            "import subprocess, sys\nsubprocess.run([sys.executable, '-V'])",
            "other processes, which the program uses at",
        ),
        ("import multiprocessing\nmultiprocessing.Pool(1)", "other processes"),
        ("open('jax.py', 'w').close()\nimport jax", "can't follow JAX"),
        ("print('no noise')", "No release was found"),
        slow("import torch\ntorch.compile(torch.nn.Linear(1, 1))", "compiled graphs"),
        slow("import torch\ntorch.distributed.init_process_group('gloo')", "DDP"),
    ],
)
def test_what_fails_or_cant_be_followed_is_inconclusive_by_name(tmp_path, source, words):
    audit = audited(tmp_path, source, timeout=2 if "sleep" in source else 60)
    assert_outcome(audit, "inconclusive", words)
    assert "recorder/" not in audit.checks[0].doubts[0]
    assert {check.verdict for check in audit.checks[1:]} == {"not run"}


def test_the_users_folders_are_never_changed(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (tmp_path / "results").mkdir()
    for path in (folder / "notes.txt", tmp_path / "results/old.txt"):
        path.write_text("mine")
    source = f"""
import os, sys
for path in ("notes.txt", "../results/old.txt", sys.argv[1]):
    open(path, "a").write(" too")
    print(open(path).read())
os.remove("../results/old.txt")
open({str(folder / "notes.txt")!r}, "w")
"""
    audit = audited(folder, source, arguments=[folder / "notes.txt"])
    assert_outcome(audit, "inconclusive", "does not let the program change")
    assert_outcome(audit, "inconclusive", "mine too\n    mine too\n    mine too too")
    assert sorted(path.name for path in tmp_path.rglob("*.*")) == ["notes.txt", "old.txt", "train.py"]
    assert {path.read_text() for path in tmp_path.rglob("*.txt")} == {"mine"}


def test_the_command_a_claim_file_and_the_pytest_helper_agree(cli, tmp_path):
    np.savez(tmp_path / "rows.npz", y=np.arange(50) % 2)
    (tmp_path / "count.py").write_text(COUNT)
    (tmp_path / "claim.toml").write_text('script = "count.py"\ndata = "rows.npz"\narguments = "{data} 1"\nepsilon = 1')
    status, out, err = cli("audit", tmp_path / "claim.toml", "--json", "--out", tmp_path / "out", "--", "{data}", "0.6")
    assert (status, json.loads(out)["verdict"]) == (1, "refuted")
    assert "no sandbox" in err
    assert "ε is at least 1.66" in (tmp_path / "out/audit.html").read_text(encoding="utf-8")
    assert assert_not_refuted(tmp_path / "claim.toml").figure("supported_epsilon") == pytest.approx(1, abs=0.01)
    with pytest.raises(AssertionError, match=r"above the claimed 0\.5"):
        assert_not_refuted(tmp_path / "claim.toml", epsilon=0.5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--script", "missing.py"), "is no file"),
        (("--script", HERE / "app"), "--flower"),
        (("--script", __file__, "--python", "nowhere/python"), "is no interpreter"),
        (("--script", __file__, "--", "{data}"), "--data"),
        (("--script", __file__, "--nodes", 3), "--flower"),
        (("--flower", HERE / "app", "--privacy", "client"), "nodes"),
        (("--flower", HERE, "--nodes", 2, "--privacy", "client"), "pyproject.toml"),
        (("--flower", HERE / "app", "--nodes", 2, "--privacy", "client", "--run-config", "rounds=2"), "no 'rounds'"),
    ],
)
def test_bad_claims_get_status_2(cli, arguments, words):
    status, _, err = cli("audit", *arguments)
    assert status == 2
    assert words in err


def test_run_config_values_are_toml_or_text():
    pairs = ["a=1", "b = 0.5", "c=true", "d='x y'", "e=plain text", "f=2024-01-01"]
    assert run_config_of(pairs) == {"a": 1, "b": 0.5, "c": True, "d": "x y", "e": "plain text", "f": "2024-01-01"}


@pytest.mark.parametrize(
    ("separator", "ending", "encoding"), [(",", "\n", "utf-8"), (";", "\r\n", "utf-8-sig"), ("\t", "\r", "cp1252")]
)
def test_a_canary_changes_one_line_of_a_table_and_no_other_byte(tmp_path, separator, ending, encoding):
    rows = [["größe", "note", "label"], *([f"{n}.5", f'"é{separator}{n}"', "ab"[n % 2]] for n in range(9))]
    (tmp_path / "t.csv").write_bytes(ending.join(map(separator.join, rows)).encode(encoding))
    data = DataFile.read(tmp_path / "t.csv", None)
    data.write(tmp_path / "replaced.csv", Change("high", 8))
    data.write(tmp_path / "added.csv", Change("high", None))
    old, replaced, added = ((tmp_path / f"{name}.csv").read_bytes().splitlines() for name in ("t", "replaced", "added"))
    assert replaced == [
        *old[:-1],
        separator.join(["808.5", f'"é{separator}8"', "b"]).encode(encoding.removesuffix("-sig")),
    ]
    assert added[:-1] == old
    assert added[-1].startswith(b"808.5")


def test_a_program_may_have_modules_named_like_ours_and_an_interpreter_without_privfed(tmp_path):
    (tmp_path / "python").write_text(f'#!/bin/sh\nPYTHONPATH={np.__path__[0]}/.. exec {sys.executable} -S "$@"\n')
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "attacks.py").write_text("OURS = True")
    np.savez(tmp_path / "rows.npz", y=np.arange(50) % 2)
    source = f"from attacks import OURS\nimport importlib.util\nassert not importlib.util.find_spec('privfed')\n{COUNT}"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        audit = audited(tmp_path, source, arguments="{data} 1", data=tmp_path / "rows.npz", python=tmp_path / "python")
    assert_outcome(audit, "not refuted")


@pytest.mark.parametrize("top", ["", "dose;outcome\n", "Trial 7;\n\ndose;outcome\nmg;yes or no\n"])
def test_titles_missing_values_and_decimal_commas_leave_a_column_numeric(tmp_path, top):
    (tmp_path / "t.csv").write_text(top + "".join(f"{'n/a' if n == 4 else f'{n},5'};{n % 2}\n" for n in range(12)))
    data = DataFile.read(tmp_path / "t.csv", None)
    data.write(tmp_path / "low.csv", Change("low", 0))
    assert data.rows == 12
    assert (tmp_path / "low.csv").read_text().startswith(f"{top}-1099,5;1\n1,5;1\n")


def test_a_semicolon_in_every_rows_quoted_text_is_no_separator(tmp_path):
    (tmp_path / "t.csv").write_text("dose,note,label\n" + "".join(f'{n}.5,"a;b",{n % 2}\n' for n in range(9)))
    assert list(DataFile.read(tmp_path / "t.csv", None).fields) == ["dose", "note", "label"]
