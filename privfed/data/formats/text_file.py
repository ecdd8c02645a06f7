"""The text of a user's table."""

from pathlib import Path

from privfed.data import limits
from privfed.data.formats.stored import read_unpacked
from privfed.errors import InputError
from privfed.files import UNICODE, as_text

# With more candidates, a Western table with a few accents is often taken for another code page.
_USUAL = (*UNICODE, "cp1252", "latin-1")
_WHAT_IS_READ = "Give a CSV, Excel (.xlsx), Parquet, .npz or IDX file, or a folder, or name the text's --encoding"


def read_text(path: Path, encoding: str | None, notes: list[str]) -> bytes:
    """The file as UTF-8, with one kind of line end."""
    content = read_unpacked(path, limits.TABLE_BYTES)
    try:
        text, used = as_text(content, _USUAL, encoding)
        content = text.rstrip("\x1a").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    except LookupError:
        raise InputError(f"encoding: {encoding!r} is unknown. Give a name such as utf-8, cp1251 or shift_jis") from None
    except ValueError as error:
        if encoding is not None:
            raise InputError(f"{path.name} is not in {encoding} ({error}). Name the right --encoding") from error
        raise InputError(f"{path.name} is not text. {_WHAT_IS_READ}") from error
    if encoding is None and not used.lower().startswith("utf") and not content.isascii():
        notes.append(f"{path.name} is not UTF-8, and was read as {used}. If its words look garbled, give --encoding.")
    if (place := content.find(b"\0")) >= 0:
        line = content.count(b"\n", 0, place) + 1
        raise InputError(
            f"{path.name}, line {line}: it holds a NUL. Remove it, unless the file is not text. {_WHAT_IS_READ}"
        )
    return content
