"""The bytes of a user's file, within a limit."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from privfed.data import limits
from privfed.errors import InputError

DATA_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm", ".parquet", ".arff", ".npz")
GZIP = b"\x1f\x8b"
_PIECE = 2**24


def read_start(path: Path, size: int = 64) -> bytes:
    """The file's first bytes, or an error that says what the path is instead."""
    try:
        with path.open("rb") as file:
            content = file.read(size)
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}") from error
    if not content:
        raise InputError(f"{path.name} is empty")
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path.name} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository")
    return content


def unpacked_start(path: Path) -> bytes:
    """A file's first bytes, after unpacking if it is gzipped."""
    if not (start := read_start(path)).startswith(GZIP):
        return start
    with _unpacking(path) as file:
        return file.read(len(start) * 8)


def read_unpacked(path: Path, limit: int) -> bytes:
    """A gzip file is first measured without being kept, so that a small one can't fill the memory."""
    if not read_start(path).startswith(GZIP):
        limits.check(path.name, path.stat().st_size, limit, "bytes")
        return read_start(path, -1)
    with _unpacking(path) as file:
        while file.read(_PIECE):
            limits.check(path.name, file.tell(), limit, "bytes when unpacked")
        file.rewind()
        return file.read()


@contextmanager
def damaged_as(path: Path, kind: str) -> Iterator[None]:
    """Around another project's parser, which may raise anything on a broken file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = (str(error).splitlines() or [type(error).__name__])[0][:200]
        raise InputError(f"{path.name} is not a whole {kind} file ({cause}). Save or download it again") from error


@contextmanager
def _unpacking(path: Path) -> Iterator[gzip.GzipFile]:
    try:
        with gzip.GzipFile(path) as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path.name} is not a whole gzip file ({error}). Save or download it again") from error
