"""What a run printed, logged, sent and saved, in a form in which two runs can be compared."""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

from privfed.auditing.recorder.tape import Tape
from privfed.auditing.subjects.program.scratch import Scratch

_MOST_TEXT = 5 * 10**6
_TIMES = re.compile(r"\d+:\d\d:\d\d([.,]\d+)?|\d+(\.\d+)? ?(s|ms|secs?|seconds|it/s|s/it)\b")
_TOKEN = re.compile(r"[\w.+-]+")


class Name(NamedTuple):
    """The name of one output of a program.

    `way` is print, log, message or file. `key` is the part, such as a tensor of a saved model.
    """

    way: str
    name: str
    key: str = ""


@dataclass
class Output:
    """One thing that a program printed, logged, sent or saved.

    Its `values`, one for each time, are lists of words, so that a leak is seen beside a time that differs anyway.
    """

    title: str
    place: str | None
    size: int | None = None
    values: list[list[str]] = field(default_factory=list)


Outputs = dict[Name, Output]


def outputs_of(tape: Tape, scratch: Scratch, has_finished: bool) -> Outputs:
    """Everything that one run printed, logged, sent or saved, by name."""
    outputs: Outputs = {}

    def enter(way: str, title: str, key: str, place: str | None, words: list[str], size: int | None) -> None:
        name = title
        if way == "file":
            # Files are often named after the time, or after a score.
            title = os.path.relpath(title, scratch.folder) if Path(title).is_relative_to(scratch.root) else title
            name, words = re.sub(r"\d+", "#", title), [title, *words]
        outputs.setdefault(Name(way, name, key), Output(title, place, size)).values.append(words)

    for event in tape["output"]:
        words = _words(event["text"]) if "text" in event else [str(event["digest"])]
        enter(event["way"], event["name"], event["key"], event["place"], words, event.get("size", 1))
    written = defaultdict(dict, {event["path"]: event for event in reversed(tape["written"])})
    saved = {event["path"] for event in tape["saved"]}
    for path in dict.fromkeys([*map(str, scratch.changed()), *written]) if has_finished else ():
        if path not in saved and os.path.isfile(path) and not written[path].get("is_local"):
            for key, words in _parts(Path(path)).items():
                enter("file", path, key, written[path].get("place"), words, None)
    return outputs


def _words(text: str) -> list[str]:
    return _TOKEN.findall(_TIMES.sub("", text))


def _parts(path: Path) -> dict[str, list[str]]:
    """An archive's entries are taken apart, since it holds times too."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return {entry.filename.removesuffix(".npy"): [str(entry.CRC)] for entry in archive.infolist()}
    with path.open("rb") as file:
        start = file.read(_MOST_TEXT)
        if len(start) < _MOST_TEXT and b"\0" not in start:
            return {"": _words(start.decode(errors="backslashreplace"))}
        total = zlib.crc32(start)
        for piece in iter(partial(file.read, _MOST_TEXT), b""):
            total = zlib.crc32(piece, total)
    return {"": [str(total)]}
