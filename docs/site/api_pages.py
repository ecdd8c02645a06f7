"""An MkDocs hook that gives each package of api.md a page, which mkdocstrings fills from its public names."""

import ast
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
INDEX = "api.md"
ROW = re.compile(r"^\| (?:`([\w.]+)` )?\|(.*?)\|", re.M)
NAME = re.compile(r"`(\w+)`")


def public_names() -> dict[str, list[str]]:
    """Each package's names, in the order of the table. A row without a package continues the one above."""
    found: dict[str, list[str]] = {}
    for package, names in ROW.findall((ROOT / "docs" / INDEX).read_text(encoding="utf-8")):
        if package:
            own = found[package] = []
        own += NAME.findall(names)
    return found


def package_page(package: str, names: list[str]) -> str:
    path = ROOT.joinpath(*package.split("."))
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text(encoding="utf-8"))
    # A name is looked up where it is defined, since `attacks.membership.lira` is a module too.
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: node.module for node in imports for alias in node.names}
    entries = [f'<a id="{name}"></a>\n\n::: {homes.get(name, package)}.{name}' for name in names]
    return "\n\n".join([f"---\ntitle: {package}\n---", f"# {package}", ast.get_docstring(tree) or "", *entries])


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for package, names in public_names().items():
        files.append(File.generated(config, f"api/{package}.md", content=package_page(package, names)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Link each name in the table to its entry."""
    if page.file.src_uri != INDEX:
        return markdown
    package = ""

    def linked(row: re.Match[str]) -> str:
        nonlocal package
        package = row[1] or package
        first = f"[`{package}`](api/{package}.md)" if row[1] else ""
        return f"| {first} |" + NAME.sub(rf"[`\1`](api/{package}.md#\1)", row[2]) + "|"

    return ROW.sub(linked, markdown)


def on_page_content(html: str, page: Page, **_: object) -> str:
    """Link the pages of the manual that docstrings name."""
    if not page.file.src_uri.startswith("api/"):
        return html
    return re.sub(r"\bdocs/([\w/-]+)\.md", r'<a href="../\1.html">\g<0></a>', html)
