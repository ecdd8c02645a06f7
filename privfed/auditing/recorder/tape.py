"""What passes between the audit and the recorder: a plan going in, and a tape coming out. Neither holds a pickle."""

import json
import os
import re
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Event = dict[str, Any]
STACK = "stack.txt"
_EVENTS, _ARRAYS = "events.jsonl", "arrays.bin"


@dataclass(frozen=True)
class Plan:
    """The instructions for one run of a program, in `scratch`, a copy of `original`. Its tape goes to `out`."""

    program: str
    arguments: list[str]
    original: str
    scratch: str
    root: str
    """The folder around `scratch`, which holds links to what lies around the original."""
    seed: int
    delta: float
    seconds: float
    most_steps: int
    """The steps whose releases are kept. The rest are only counted."""
    most_bytes: int
    out: str = ""
    flower: dict[str, Any] | None = None
    """`nodes`, `config`, the two `components`, and the `local` names."""
    is_client_level: bool = False
    rows: int | None = None
    """Of the user's data file, if one was named."""
    cut: tuple[int, int, int] | None = None
    """For a shortened run: its early steps, its late steps, and the pass over a loader that the late ones are in."""
    training: list[int] = field(default_factory=list)
    """In a shortened run, the passes that are trained on. The others end after a few batches."""

    replays: str | None = None
    """The tape whose noisy values take the place of this run's."""
    against: str | None = None
    """The replay whose signals shifts are measured from, if not the recording's."""
    keeps_signals: bool = False
    stop_after: int | None = None
    planted: dict[str, int] = field(default_factory=dict)
    """The fetches, coins and calls of clients that get a canary, as "fetch 3", with its number."""
    replaces: bool = False
    mildness: int = 0
    """At 1 no canary is longer than a real record, and at 2 none has larger values."""
    sign: int = 1
    weight: int = 1
    telling: list[str] = field(default_factory=list)
    """The metrics that differ from client to client."""

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> "Plan":
        return cls(**json.loads(path.read_text(encoding="utf-8")))


class TapeWriter:
    """The writer of a tape, which spools events as lines of JSON. Arrays go beside them, and leave a reference."""

    def __init__(self, folder: Path) -> None:
        self._events = (folder / _EVENTS).open("w", encoding="utf-8")
        self._arrays = (folder / _ARRAYS).open("wb")
        self._encode = json.JSONEncoder(default=self._reference).encode
        self.size = 0

    def write(self, kind: str, /, **fields: Any) -> None:
        self._events.write(self._encode([kind, fields]) + "\n")

    def flush(self) -> None:
        self._arrays.flush()
        self._events.flush()

    def _reference(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        array, start = np.asarray(value), self.size
        self.size += self._arrays.write(array.tobytes())
        return {"@": start, "type": array.dtype.str, "shape": array.shape}


class Tape:
    """The events of one run by kind, in their order: `tape["step"]`. Arrays stay on disk until they are asked for."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._events: dict[str, list[Event]] = defaultdict(list)
        if (folder / _EVENTS).exists():
            with (folder / _EVENTS).open(encoding="utf-8") as lines:
                for kind, fields in (json.loads(line) for line in lines if line.endswith("\n")):
                    self._events[kind].append(fields)

    def __getitem__(self, kind: str) -> list[Event]:
        return self._events[kind]

    def at(self, kind: str, number: int) -> Event | None:
        return self[kind][number] if number < len(self[kind]) else None

    def array(self, reference: Event) -> np.ndarray:
        count = int(np.prod(reference["shape"]))
        values = np.fromfile(self.folder / _ARRAYS, reference["type"], count, offset=reference["@"])
        return values.reshape(reference["shape"])

    def loaded(self, value: Any) -> Any:
        """The value with its arrays read."""
        if isinstance(value, dict):
            return self.array(value) if "@" in value else {key: self.loaded(item) for key, item in value.items()}
        return value


def steps_so_far(folder: Path) -> int:
    """Of a run that is going on, from the end of its tape."""
    if not (folder / _EVENTS).exists():
        return 0
    with (folder / _EVENTS).open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 2**18))
        return 1 + int([-1, *re.findall(rb'"step", \{"number": (\d+),', file.read())][-1])
