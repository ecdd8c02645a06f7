"""A flag that a message advises exists on each command that can print the message."""

import ast
import re
import tomllib
from pathlib import Path

import pytest
import typer

import privfed
from privfed.cli.app import app
from tests.privfed.release.clinic import visits

ROOT = Path(privfed.__file__).parent
TRAINING = ("data", "experiment", "methods", "engine", "models", "tasks", "devices.py")
REACHED = {
    "run": (*TRAINING, "study", "execution"),
    "train": (*TRAINING, "release"),
    "audit": (*TRAINING, "auditing"),
    "init": ("data", "experiment/experiment.py"),
    "inspect": ("data", "experiment/experiment.py"),
    "attack": ("threats/recorded", "models", "devices.py", "data/scores_file.py", "data/formats/text_file.py"),
}
OF_OTHER_PROGRAMS = {"--to", "--head"}


def advised(path):
    for file in path.rglob("*.py") if path.is_dir() else [path]:
        texts = (node.value for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.Constant))
        yield from re.findall(r"(?<![\w-])--[a-z][a-z-]+", " ".join(map(str, texts)))


@pytest.mark.parametrize("name", REACHED)
def test_a_command_has_each_flag_that_its_code_advises(name):
    parameters = typer.main.get_command(app).commands[name].params
    flags = {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}
    found = {flag for place in REACHED[name] for flag in advised(ROOT / place)}
    assert found
    assert found - flags - OF_OTHER_PROGRAMS == set()


def test_a_table_that_needs_its_header_is_not_told_to_go_without(cli, tmp_path):
    (tmp_path / "scores.csv").write_text("1,1\n0.2,0\n0.7,1\n")
    status, _, error = cli("audit", "--scores", tmp_path / "scores.csv", "--epsilon", 1)
    assert (status, "--no-header" in error, "add one" in error) == (2, False, True)


def test_a_claim_takes_the_keys_that_say_how_to_read_its_data(tmp_path):
    visits(200).to_csv(tmp_path / "private.csv", index=False)
    visits(50, 1).to_csv(tmp_path / "open.csv", index=False)
    (tmp_path / "claim.toml").write_text(
        'method = "fedavg"\nprivacy = "record"\nepsilon = 3\ndata = "private.csv"\npublic_data = "open.csv"\n'
        'label_column = "age"\ntask = "regression"\nfree_text = "ward"\n[columns]\nage = { min = 0, max = 99 }\n'
    )
    source = privfed.Claim.from_file(tmp_path / "claim.toml").study().read()
    assert (source.target.bounds, source.is_public.sum(), source.features[-1].name) == ((0, 99), 50, "ward")


def test_init_and_inspect_take_several_files_and_a_test_set(cli, tmp_path):
    for seed, name in enumerate("abt"):
        visits(60, seed).to_csv(tmp_path / f"{name}.csv", index=False)
    flags = ("--data", tmp_path / "a.csv", "--data", tmp_path / "b.csv", "--test-data", tmp_path / "t.csv")
    assert cli("init", *flags, "--label-column", "outcome", "--out", tmp_path / "s.toml")[0] == 0
    written = tomllib.loads((tmp_path / "s.toml").read_text())
    assert (written["data"], written["test_data"]) == (["a.csv", "b.csv"], "t.csv")
    status, said, _ = cli("inspect", *flags, "--label-column", "outcome")
    assert (status, said) == cli("inspect", tmp_path / "s.toml")[:2]
    assert "60 of the rows are its own test set" in said
