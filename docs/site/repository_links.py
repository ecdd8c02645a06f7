"""An MkDocs hook that brings into the site whatever the manual links to outside docs/.

Pages are written with links that work in the repository. Here the README becomes the home page, a linked source file
becomes a page of highlighted text, a folder a list of its files, and the links are pointed at those.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
TOP_PAGES = {ROOT / "README.md": "index.md", ROOT / "CONTRIBUTING.md": "contributing.md"}
SHOWN_AS_TEXT = {".py", ".toml", ".yml", ""}
# Code comes first, so that `table[i](x)` is not taken for a link.
CODE_OR_LINK = re.compile(r"```.*?```|`[^`\n]*`|\]\((?!\w+:)([^)#\s]+)", re.DOTALL)


def site_path(path: Path) -> str:
    if path in TOP_PAGES:
        return TOP_PAGES[path]
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return f"repository/{path.relative_to(ROOT).as_posix()}{'.md' if path.suffix in SHOWN_AS_TEXT else ''}"


def outside_targets(page: Path) -> set[Path]:
    """The files and folders of the repository that a page links to, and that the site would lack."""
    links = CODE_OR_LINK.findall(page.read_text(encoding="utf-8"))
    paths = {(page.parent / link).resolve() for link in links if link} - set(TOP_PAGES)
    return {path for path in paths if path.exists() and path.is_relative_to(ROOT) and not path.is_relative_to(DOCS)}


def contents(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.is_file() and "__pycache__" not in path.parts)


def shown(path: Path) -> str | bytes:
    if path.suffix not in SHOWN_AS_TEXT:
        return path.read_bytes()
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in contents(path)]
        here = posixpath.dirname(site_path(path))
        links = [posixpath.relpath(site_path(path / name), here) for name in names]
        body = "\n".join(f"- [`{name}`]({link})" for name, link in zip(names, links, strict=True))
    else:
        body = f"````{path.suffix[1:]}\n{path.read_text(encoding='utf-8')}````"
    return f"---\nsearch:\n  exclude: true\n---\n\n# `{path.relative_to(ROOT).as_posix()}`\n\n{body}\n"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    targets = {path for page in [*TOP_PAGES, *DOCS.rglob("*.md")] for path in outside_targets(page)}
    targets |= {file for path in targets if path.is_dir() for file in contents(path)}
    for path in sorted(targets):
        files.append(File.generated(config, site_path(path), content=shown(path), inclusion=InclusionLevel.NOT_IN_NAV))
    for path, name in TOP_PAGES.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.abs_src_path is None:
        return markdown
    folder = Path(page.file.abs_src_path).parent

    def pointed(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        target = (folder / match[1]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            return match[0]  # for MkDocs to judge
        return "](" + posixpath.relpath(site_path(target), posixpath.dirname(page.file.src_uri) or ".")

    return CODE_OR_LINK.sub(pointed, markdown)
