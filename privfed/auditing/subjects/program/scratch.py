"""The copy of a program's folder that it runs in."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from privfed.errors import InputError

MOST_FILES, MOST_BYTES = 50_000, 2 * 10**9
_LARGE, _MOST_BESIDE, _LEVELS = 20 * 10**6, 2000, 3
_LEFT_OUT = {".git", ".hg", "__pycache__", "node_modules", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


class Scratch:
    """The copy of a program's folder that it runs in.

    Large files are links, and so is what lies beside the folder. The recorder copies a link that is written to.
    """

    def __init__(self, original: Path, root: Path) -> None:
        self.original, self.root = original, root
        self._parents = list(original.parents)[:_LEVELS][::-1]
        self.folder = root / (original.relative_to(self._parents[0]) if self._parents else "program")
        self._entries: list[tuple[Path, bool]] = []
        self._state: dict[Path, tuple[int, int]] = {}
        size = 0
        for path, own in self._walk(original):
            self._entries.append((path.relative_to(original), own is not None))
            size += own or 0
            if len(self._entries) > MOST_FILES or size > MOST_BYTES:
                raise InputError(
                    f"{original} holds over {MOST_FILES:,} files or {MOST_BYTES / 1e9:g} GB of small files, and the "
                    "audit copies it. Move the program to a folder of its own, and give data by an absolute path"
                )

    def renew(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        self.folder.mkdir(parents=True)
        for parent in self._parents:
            copy = self.root / parent.relative_to(self._parents[0])
            for path in _listed(parent)[:_MOST_BESIDE]:
                if not (copy / path.name).exists() and not self.root.is_relative_to(path):
                    (copy / path.name).symlink_to(path)
        for name, is_copied in self._entries:
            source, target = self.original / name, self.folder / name
            if not is_copied:
                target.symlink_to(source)
            elif source.is_dir():
                target.mkdir()
            else:
                shutil.copy2(source, target)

    def inside(self, path: Path) -> Path | None:
        """The copy of a path, if it lies in the program's folder or beside it."""
        top = self._parents[0] if self._parents else self.original
        return self.root / path.relative_to(top) if path.is_relative_to(top) and self._parents else None

    def remember(self) -> None:
        self._state = self._files()

    def changed(self) -> list[Path]:
        return sorted(path for path, state in self._files().items() if self._state.get(path) != state)

    def _files(self) -> dict[Path, tuple[int, int]]:
        paths = (Path(folder, name) for folder, _, names in os.walk(self.root) for name in names)
        return {path: ((found := path.stat()).st_mtime_ns, found.st_size) for path in paths if not path.is_symlink()}

    def _walk(self, folder: Path) -> Iterator[tuple[Path, int | None]]:
        """Each entry with the bytes that copying it takes, or None if it is to be linked."""
        for path in _listed(folder):
            if path.name in _LEFT_OUT or self.root.is_relative_to(path):
                continue
            if not os.access(path, os.R_OK) or not (path.is_dir() or path.is_file()):
                yield path, None
            elif path.is_dir():
                if path.is_symlink() or (path / "pyvenv.cfg").exists():
                    yield path, None
                    continue
                yield path, 0
                yield from self._walk(path)
            else:
                yield path, size if (size := path.stat().st_size) < _LARGE else None


def _listed(folder: Path) -> list[Path]:
    return sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []
