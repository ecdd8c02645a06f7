import re
from pathlib import Path

import pytest

from privfed import Claim, Study
from privfed.methods.registry import METHODS
from privfed.study.planning import load_dataset, plan_cells

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SNIPPETS = {
    f"{page.stem}-{index}": code
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL))
}


@pytest.mark.parametrize("name", SNIPPETS)
def test_python_examples_run_and_print(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(SNIPPETS[name], {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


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


def test_the_example_study_can_be_planned():
    study = Study.from_file(ROOT / "examples/skewed-digits.toml", repeats=1)
    assert sum(not cell.is_reference for cell in plan_cells(study, load_dataset(study))) == 6
