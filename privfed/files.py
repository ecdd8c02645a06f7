"""The files that a command reads and writes, and what is wrong with them."""

import tempfile
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chardet
from pydantic import BaseModel, ValidationError

from privfed.errors import InputError, unknown

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# Cells may hold control characters, and chardet takes a file with 1% of them for binary.
_WITHOUT_CONTROLS = bytes.maketrans(bytes([*range(1, 9), *range(14, 32)]), b" " * 26)


def as_text(content: bytes, candidates: Sequence[str], encoding: str | None = None) -> tuple[str, str]:
    """A user's file as text, and its encoding: the one given, or the candidate that chardet chooses.

    Raises:
        ValueError: The bytes are not text in that encoding, or in any candidate.
    """
    if encoding is None:
        encoding = chardet.detect(
            content.translate(_WITHOUT_CONTROLS),
            max_bytes=len(content) or 1,
            include_encodings=candidates,
            prefer_superset=True,
            no_match_encoding=None,
        )["encoding"]
    if encoding is None:
        raise ValueError("its bytes are no such text")
    return content.decode(encoding).removeprefix("\ufeff"), encoding


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """Read a TOML file's keys and values. `kind` is "study" or "claim", for the errors."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"can't read the {kind} file {path}: {error.strerror}") from error
    if not content.strip():
        raise InputError(f"{path.name} is empty. Restore it, or leave it out and use flags")
    try:
        fields = tomllib.loads(as_text(content, UNICODE)[0])
    except (ValueError, RecursionError) as error:
        flag = "--data" if kind == "study" else "--scores"
        hint = "" if path.suffix == ".toml" else f". For a table, use {flag} {path}"
        raise InputError(f"{path.name} is not a TOML {kind} file in UTF-8: {error}{hint}") from error
    if isinstance(fields.get("format"), int) and fields["format"] > 1:
        raise InputError(f"{path.name} has format {fields['format']}, and this version reads 1. Upgrade privfed")
    return fields


def check_writable(folder: Path) -> None:
    """Raise InputError if the folder can't be written to or made. Nothing is left behind."""
    try:
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(f"out: can't write to {folder}: {error.strerror}. Choose another folder") from error


def explain(error: ValidationError, model: type[BaseModel], prefix: str = "") -> InputError:
    """Pydantic's findings, one line each, led by the field's name."""
    lines = []
    for found in error.errors():
        field = ".".join(part for part in found["loc"] if isinstance(part, str) and _is_key(part))
        if found["type"] == "extra_forbidden":
            lines.append(f"{prefix}{unknown('key', field, model.model_fields)}")
        elif found["type"] == "value_error":
            lines.append(f"{prefix}{field}{': ' if field else ''}{found['ctx']['error']}")
        else:
            lines.append(f"{prefix}{field}: {found['msg'].removeprefix('Input ')}, not {found['input']!r}")
    return InputError("\n".join(lines))


def _is_key(part: str) -> bool:
    """Pydantic also names the member of a union that it tried."""
    return part not in ("str", "int", "bool") and "[" not in part and not part.startswith("constrained-")
