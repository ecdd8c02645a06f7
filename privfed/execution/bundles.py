"""The user's code as it was when a study began, so that an edit or another machine can't change it halfway."""

import ast
import hashlib
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from privfed.user_code import PINNED, is_reference

_OURS = {"privfed", "accounting", "attacks", "reports"}
_COPIES: dict[str, tempfile.TemporaryDirectory[str]] = {}
_LAST_DIGESTS: dict[str, str] = {}


@dataclass(frozen=True)
class Bundle:
    """A file, and the modules and packages that it imports from its own folder, by their paths in that folder."""

    path: str
    files: dict[str, bytes]

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(sorted(self.files.items())).encode()).hexdigest()


def bundles_of(names: Iterable[str]) -> list[Bundle]:
    """A file that is missing is left for its loader to report."""
    files = {Path(name.rpartition(":")[0]) for name in names if is_reference(name)}
    return [_bundle(file) for file in sorted(files) if file.is_file()]


@contextmanager
def pinned(bundles: Sequence[Bundle]) -> Iterator[None]:
    """Each runs from its own folder if that still holds it, and otherwise from a copy."""
    before = dict(PINNED)
    for bundle in bundles:
        path = Path(bundle.path)
        if _LAST_DIGESTS.setdefault(bundle.path, bundle.digest) != bundle.digest:
            _forget_modules(bundle)
        is_intact = all(_holds(path.parent / name, content) for name, content in bundle.files.items())
        PINNED[bundle.path] = path if is_intact else _copied(bundle) / path.name, bundle.files[path.name]
    try:
        yield
    finally:
        PINNED.clear()
        PINNED.update(before)


def _bundle(main: Path) -> Bundle:
    files, waiting = {}, [main]
    while waiting:
        path = waiting.pop()
        if (name := path.relative_to(main.parent).as_posix()) not in files:
            files[name] = path.read_bytes()
            waiting += _imported(files[name], main.parent)
    return Bundle(str(main), files)


def _imported(source: bytes, folder: Path) -> list[Path]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    tops = {name.partition(".")[0] for name in names} - _OURS
    modules = [path for top in tops if (path := folder / f"{top}.py").is_file()]
    return modules + [path for top in tops for path in (folder / top).rglob("*.py")]


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.read_bytes() == content


def _copied(bundle: Bundle) -> Path:
    if bundle.digest not in _COPIES:
        _COPIES[bundle.digest] = tempfile.TemporaryDirectory(prefix="privfed-")
        for name, content in bundle.files.items():
            path = Path(_COPIES[bundle.digest].name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return Path(_COPIES[bundle.digest].name)


def _forget_modules(bundle: Bundle) -> None:
    """In a notebook or a long-lived worker, Python would go on using the modules that it imported before the edit."""
    folders = [Path(bundle.path).parent]
    if earlier := _COPIES.pop(_LAST_DIGESTS[bundle.path], None):
        folders.append(Path(earlier.name))
        earlier.cleanup()
    stale = {str(folder / name) for folder in folders for name in bundle.files}
    for name, module in list(sys.modules.items()):
        if name != "__main__" and getattr(module, "__dict__", {}).get("__file__") in stale:
            del sys.modules[name]
    _LAST_DIGESTS[bundle.path] = bundle.digest
