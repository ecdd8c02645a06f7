"""Outputs that change with a canary, and what is said of them."""

import fnmatch
import re
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path

from attacks.audit import Check, Finding
from privfed.auditing.subjects.program.evidence import Evidence, Neighbour
from privfed.auditing.subjects.program.outputs import Name, Output

PINNED = "although every noisy value is held fixed"
_MOST_SHOWN = 4
_REMEDIES = {
    "running_": "Replace BatchNorm by GroupNorm, or leave its statistics out",
    "grad": "Save the state dict, since the module's own tensors keep their raw gradients",
    "loss|acc|metric": "Add noise to it and account for that, compute it on public data, or name it in --local",
    "": "Compute it from noisy values alone, or name it in --local if it never leaves its client",
}


def differences(neighbour: Neighbour, name: Name) -> dict[tuple[int, int], tuple[str | None, str | None]]:
    """The words that differ from the recording's, by time and place. A run that was cut short has only its first."""
    old, new = (run.outputs[name].values if name in run.outputs else [] for run in (neighbour.base, neighbour.run))
    times = (
        zip_longest(old, new, fillvalue=[None]) if neighbour.run.ending == "finished" else zip(old, new, strict=False)
    )
    return {
        (time, place): words
        for time, (ours, theirs) in enumerate(times)
        if ours != theirs
        for place, words in enumerate(zip_longest(ours, theirs))
        if words[0] != words[1]
    }


def enter_leaks(
    check: Check, neighbour: Neighbour, changed: list[Name], lost: dict[int, str], evidence: Evidence
) -> None:
    """Enter in `check` the `changed` outputs, apart from those that are local or that differ in any two runs."""
    program, leaks, unsteady = evidence.runner.program, defaultdict(list), []
    outputs = neighbour.run.outputs | neighbour.base.outputs
    for name in changed:
        if _is_local(name, outputs[name], program.local):
            continue
        anyway = differences(evidence.null, name)
        if differences(neighbour, name).keys() - anyway.keys():
            leaks[name.way, name.name].append(name)
        elif name.way in ("file", "message") and outputs[name].size != 1 and len(outputs[name].values[0]) <= 2:
            unsteady.append(f"{_title(name, outputs[name])} {name.key}".strip())
    order = ["message", "file", "log", "print"]
    shown: dict[str, int] = defaultdict(int)
    for (way, _), names in sorted(leaks.items(), key=lambda leak: order.index(leak[0][0])):
        output, keys = outputs[names[0]], [name.key for name in names if name.key]
        place = output.place or line_that_names(program.folder, keys[0].rpartition(".")[2] if keys else output.title)
        what = _title(names[0], output)
        time = min(differences(neighbour, names[0]).keys() - differences(evidence.null, names[0]).keys())[0]
        words = " ".join(output.values[min(time, len(output.values) - 1)][:14]) if way in ("print", "log") else ""
        remedy = next(text for sign, text in _REMEDIES.items() if re.search(sign, f"{what} {keys} {words}", re.I))
        where = f" ({place})" if place and place not in what else ""
        parts = f" in {some_of(keys)}" if keys else ""
        text = f"{what[0].upper()}{what[1:]}{where} changes{parts} with {neighbour.name}, {PINNED}."
        text += f" It begins {words!r}." * bool(words)
        sizes = {outputs[name].size for name in names}
        shown[way] += 1
        if shown[way] > _MOST_SHOWN:
            continue
        if way == "print":
            text = f"{text} Keep such output from anyone who may not see the data."
            if program.strict:
                check.findings.append(Finding(text, subject=place))
            else:
                check.warnings.append(text)
        elif lost and all(size is None or size in lost for size in sizes):
            draw = lost.get(next(iter(sizes)) or 0) or next(iter(lost.values()))
            check.doubts.append(f"{text} The draw at {draw} may be noise for it that the recorder can't follow.")
        else:
            check.findings.append(Finding(f"{text} {remedy}.", subject=keys[0] if keys else output.title))
    if unsteady:
        check.warnings.append(f"These differ from run to run, so a leak in them is unseen: {some_of(unsteady, str)}.")


def _is_local(name: Name, output: Output, patterns: list[str]) -> bool:
    parts = [
        output.title,
        Path(output.title).name,
        name.key,
        *name.key.split("."),
        *map(str, Path(output.title).parents),
    ]
    if name.way in ("print", "log"):
        parts = [word.rstrip(".") for words in output.values[:1] for word in words] + [
            output.title.replace(", line ", ":")
        ]
    return any(fnmatch.filter(parts, pattern.rstrip("/")) for pattern in patterns)


def _title(name: Name, output: Output) -> str:
    titles = {"print": "what is printed at {}", "log": "what the server logs at {}", "file": "the file {}"}
    return titles.get(name.way, "{}").format(output.title)


def some_of(names: list[str], shown: type[str] | None = None) -> str:
    """The first three names, and a count of the rest. They are quoted unless `shown` is given."""
    texts = [name if shown else repr(name) for name in names[:3]]
    return ", ".join(texts) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def line_that_names(folder: Path, key: str) -> str | None:
    """A message is seen only once it is sent, so its line is looked for in the source."""
    for file in sorted([*folder.glob("*.py"), *folder.glob("*/*.py"), *folder.glob("src/*/*.py")])[:200]:
        for number, line in enumerate(file.read_text(encoding="utf-8", errors="replace").splitlines(), 1):
            if f'"{key}"' in line or f"'{key}'" in line:
                return f"{file.name}, line {number}"
    return None
