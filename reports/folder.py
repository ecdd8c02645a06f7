"""A run's folder: reading its results, and writing everything that is drawn from them."""

import json
import os
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from reports.audits import Audit
from reports.results import FORMAT, Results

RESULTS, AUDIT = "results.json", "audit.json"
_FIGURE_PREFIXES = (
    "utility-",
    "attacks-",
    "roc-",
    "reconstructions-",
    "epsilons-",
    "traffic-",
    "curves-",
    "synthetic-",
    "leaks-",
    "extraction-",
)
Stored = TypeVar("Stored", Results, Audit)


class ReportError(ValueError):
    """A run folder can't be read or written. The message names the cause and the fix."""


def load(folder: str | os.PathLike[str]) -> Results:
    """Read the results of a run, from its folder or its results.json.

    Raises:
        ReportError: The file is missing, damaged, or in a later format.
    """
    return _read(Path(folder), RESULTS, Results)


def load_audit(folder: str | os.PathLike[str]) -> Audit:
    """Read a stored audit, from its folder or its audit.json.

    Raises:
        ReportError: The file is missing, damaged, or in a later format.
    """
    return _read(Path(folder), AUDIT, Audit)


def _read(folder: Path, name: str, kind: type[Stored]) -> Stored:
    path = folder if folder.is_file() else folder / name
    try:
        stored = json.loads(path.read_bytes())
    except OSError as error:
        raise ReportError(f"can't read {path}: {error.strerror}. Give the folder that `privfed run` wrote") from error
    except (ValueError, RecursionError) as error:
        raise ReportError(f"{path} is not valid JSON ({error}). Restore it, or run the study again") from error
    found = stored.get("format") if isinstance(stored, dict) else None
    if found != FORMAT:
        fix = "Upgrade privfed" if isinstance(found, int) and found > FORMAT else "Give a folder that privfed wrote"
        raise ReportError(f"{path} has format {found!r}, and this version reads format {FORMAT}. {fix}")
    try:
        return kind.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        field = ".".join(map(str, first["loc"]))
        raise ReportError(
            f"{path} is damaged at {field}: {first['msg']}. Restore it, or run the study again"
        ) from error


def is_from_later_version(path: Path) -> bool:
    """Whether a file has a format that this version can't read."""
    try:
        return bool(json.loads(path.read_bytes())["format"] > FORMAT)
    except (OSError, ValueError, RecursionError, KeyError, TypeError):
        return False


def save(results: Results, folder: Path) -> None:
    """Write results.json into `folder`."""
    write_file(folder / RESULTS, results.model_dump_json(indent=1).encode())


def render(results: Results, folder: str | os.PathLike[str]) -> Path:
    """Write report.html, the CSV tables and figures/ into `folder`, and return the page's path."""
    from reports import page, spreadsheets  # matplotlib is slow to import

    folder = Path(folder)
    html, figures = page.build(results)
    files = {folder / "figures" / name: content for name, content in figures.items()}
    files |= {folder / name: text.encode() for name, text in spreadsheets.build(results).items()}
    for path, content in {**files, folder / "report.html": html.encode()}.items():
        write_file(path, content)
    for path in (folder / "figures").glob("*"):
        if path not in files and path.name.startswith(_FIGURE_PREFIXES) and path.suffix in (".svg", ".pdf"):
            path.unlink()
    return folder / "report.html"


def render_audit(audit: Audit, folder: str | os.PathLike[str]) -> Path:
    """Write audit.json and audit.html into `folder`, and return the page's path."""
    from reports import page

    write_file(Path(folder) / AUDIT, audit.model_dump_json(indent=1).encode())
    write_file(Path(folder) / "audit.html", page.build_audit(audit).encode())
    return Path(folder) / "audit.html"


def write_file(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise ReportError(f"can't write {path}: {error.strerror}. Free some space, and run the same command") from error
