import importlib
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privfed import Claim, Study
from privfed.data.builtin import DEBIAN_FASHION
from privfed.experiment import planning
from privfed.methods.registry import METHODS
from privfed.study import runner
from tests.privfed.data import saved

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))


def unwrapped(page):
    """A page's text, with each command on one line."""
    return re.sub(r" \\\n +", " ", page.read_text(encoding="utf-8"))


SNIPPETS = {
    f"{page.stem}-{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}
# Earlier versions of the manual showed these.
EARLIER = [
    "privfed run --data patients.csv --label-column outcome --client-column hospital --method fedavg --privacy record",
    "privfed init visits.xlsx --label-column outcome --person-column patient",
    "privfed run --data fashion-mnist --method fedavg --method scaffold --epsilon 3 --out fashion",
    "privfed audit --method fedavg --privacy client --epsilon 3",
    "privfed attack --model model.py:make --before sent.npz --after returned.npz --input-shape 1,28,28",
]
# Lines with placeholders are synopses. Ray is tested on a cluster of our own, and never at an example's address.
COMMANDS = sorted(
    {
        line
        for page in PAGES
        for line in re.findall(r"^privfed (?:\w+ [^ ]*[-./].*|methods)$", unwrapped(page), re.M)
        if "[" not in line and "--ray-address" not in line
    }
    | {f"privfed run examples/{name}.toml" for name in ("skewed-digits", "presets")}
    | set(EARLIER)
)
REFUTED = ("consortium", "broken", "WithStatistics", "--shuffle")
# Other tests run audits like these, which take many seconds each.
SLOW = re.compile(r"opacus\.toml|audit --method (\w+|examples/sign_sgd.*) --privacy|--epochs 2|WithStatistics")
PUBLIC = ["privfed", "privfed.methods", "privfed.testing", "accounting", "accounting.testing", "reports"]
PUBLIC += ["privfed.threats", "attacks.membership", "attacks.inversion", "attacks.inference", "attacks.audit"]


@pytest.mark.parametrize("name", SNIPPETS)
def test_python_examples_run_and_print(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(SNIPPETS[name], {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_pages_that_the_code_names_exist():
    files = [path for top in ("accounting", "attacks", "privfed", "reports") for path in (ROOT / top).rglob("*.py")]
    files += (ROOT / "examples").rglob("*.toml")
    named = {name for path in files for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(encoding="utf-8"))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(("model", "name"), [(Study, "studies"), (Claim, "audits")])
def test_every_key_is_documented(model, name):
    page = (ROOT / f"docs/{name}.md").read_text(encoding="utf-8")
    assert [key for key in model.model_fields if f"`{key}`" not in page and f"[{key}]" not in page] == []


@pytest.mark.parametrize("name", METHODS)
def test_every_setting_is_documented(name):
    pages = "".join(
        page.read_text(encoding="utf-8") for page in PAGES if "methods" in page.relative_to(ROOT).as_posix()
    )
    assert [key for key in METHODS[name].Settings.model_fields if f"`{key}" not in pages] == []


@pytest.mark.parametrize("package", PUBLIC)
def test_the_public_names_are_the_documented_ones(package):
    rows = re.search(rf"^\| `{package}` (\|.*\n(\| \|.*\n)*)", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M)
    module = importlib.import_module(package)
    assert sorted(re.findall(r"`(\w+)`", rows[1])) == sorted(module.__all__)
    assert all(getattr(module, name) for name in module.__all__)


class Planned(BaseException):
    """A study has read its data and calibrated its noise, and would now train for minutes."""


def stop(*_):
    raise Planned


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """The files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    frame = saved.frame().rename(columns={"site": "hospital"})
    frame.to_csv("patients.csv", index=False)
    frame.assign(patient=frame.index // 2).to_excel("visits.xlsx", index=False)
    pd.concat([frame] * 20).rename(columns={"outcome": "income", "dose": "fnlwgt"}).to_csv("adult.csv", index=False)
    Path("model.py").write_text("from privfed.models.catalogue import linear as make\n")
    x, weights = np.random.default_rng(0).random((9, 1, 28, 28)), [np.zeros((2, 784)), np.zeros(2)]
    np.savez("candidates.npz", x=x, y=np.arange(9) % 2, member=np.arange(9) == 0)
    np.savez("sent.npz", *weights)
    np.savez("returned.npz", np.outer([0.5, -0.5], x[0]), np.array([0.5, -0.5]))


@pytest.mark.parametrize(
    "command", [pytest.param(line, marks=[pytest.mark.sweep] if SLOW.search(line) else []) for line in COMMANDS]
)
def test_the_manuals_commands_run(command, cli, readers_files, monkeypatch):
    if "fashion" in command and not DEBIAN_FASHION.is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    words = shlex.split(command, comments=True)[1:]
    if "study.toml" in words:
        cli("init")
    if "pfllib" in command:  # a stand-in for the 110 MB that its script writes
        rows = np.arange(1500)
        pixels = np.random.default_rng(0).integers(256, size=(len(rows), 1, 28, 28), dtype=np.uint8)
        for name, part in (("clients.npz", slice(1400)), ("tests.npz", slice(1400, None))):
            np.savez(name, x=pixels[part], y=rows[part] % 10, client=rows[part] // 10 % 5)
        words += ["--data", "clients.npz", "--test-data", "tests.npz"]
    if words[0] != "run":
        assert cli(*words)[0] == (1 if any(word in command for word in REFUTED) else 0)
        return
    monkeypatch.setattr(runner, "held", stop)
    monkeypatch.setattr(planning, "with_front_end", lambda dataset, *_: dataset)
    with pytest.raises(Planned):
        cli(*words, "--repeats", 1, "--epsilon", 3)


MEASURED = re.compile(r"\d+\.\d(?=%|\spoints|\sworse)|±\d+\.\d|\(\d+\.\d–\d+\.\d\)")


def opening(guide):
    """The command that a guide starts with, and the output that it shows. They must be its first two blocks."""
    (shell, command), (text, shown) = re.findall(r"```(\w+)\n(.*?)```", unwrapped(guide), re.DOTALL)[:2]
    assert (shell, text) == ("sh", "text")
    return shlex.split(command), shown


def steady(text):
    """Text without what varies between machines: line breaks, and the measured accuracies with their margins."""
    return " ".join(MEASURED.sub("#", text).split())


def missing(shown, printed):
    """The first piece of `shown` that was not printed in its place, or None. A … stands for any text."""
    rest = steady(printed)
    for piece in map(str.strip, steady(shown).split("…")):
        if piece not in rest:
            return piece
        rest = rest[rest.index(piece) + len(piece) :]
    return None


def test_only_measured_accuracies_may_differ_from_what_a_guide_shows():
    shown = "ε is 8.281.\n…\nfedavg  72.4% ±3.8\nVerdict: refuted."
    assert missing(shown, "ε is\n8.281. More. fedavg 71.0% ±4.0 Verdict: refuted.") is None
    assert missing(shown, "ε is 8.282. fedavg 72.4% ±3.8 Verdict: refuted.") == "ε is 8.281."
    assert missing(shown, "ε is 8.281. fedavg 72.4% ±3.8 Verdict: not refuted.")
    assert missing(shown, "fedavg 72.4% ±3.8 Verdict: refuted. ε is 8.281.")


@pytest.mark.sweep
@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_shows_what_its_first_command_prints(guide, tmp_path):
    (program, *words), shown = opening(guide)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command = {"privfed": [sys.executable, "-m", "privfed"], "python": [sys.executable]}[program] + words
    environment = os.environ | {"COLUMNS": "100", "PYTHONIOENCODING": "utf-8"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert done.returncode == ("Verdict: refuted" in shown), done.stderr
    assert len(steady(shown)) > 100
    assert missing(shown, done.stdout) is None, done.stdout
