"""The text of a user's file."""

from pathlib import Path

import chardet

from privfed.data import limits
from privfed.data.formats.stored import read_unpacked
from privfed.errors import InputError

# With more candidates, a Western table with a few accents is often taken for another code page.
_USUAL = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "latin-1")


def read_text(path: Path, encoding: str | None, notes: list[str]) -> bytes:
    """The file as UTF-8, with one kind of line end."""
    content = read_unpacked(path, limits.TABLE_BYTES)
    used = encoding or chardet.detect(content, max_bytes=len(content) or 1, include_encodings=_USUAL)["encoding"]
    if used is None:
        raise InputError(
            f"{path.name} is not text. Give a CSV, Excel (.xlsx), Parquet, .npz or IDX file, or a folder. "
            "If it is text after all, name its --encoding"
        )
    try:
        content = content.decode(used).removeprefix("\ufeff").rstrip("\x1a").encode()
    except LookupError:
        raise InputError(f"encoding: {used!r} is unknown. Give a name such as utf-8, cp1251 or shift_jis") from None
    except ValueError as error:
        raise InputError(f"{path.name} is not in {used} ({error}). Name the right one with --encoding") from error
    if encoding is None and not used.lower().startswith("utf") and not content.isascii():
        notes.append(f"{path.name} is not UTF-8, and was read as {used}. If its words look garbled, give --encoding.")
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if (place := content.find(b"\0")) >= 0:
        line = content.count(b"\n", 0, place) + 1
        raise InputError(f"{path.name}, line {line}: it holds a NUL character. Remove it, or check --encoding")
    return content
