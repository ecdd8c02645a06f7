"""A commented study file to start from."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from privfed.data.options import BUILT_IN_NAMES
from privfed.data.source import Images, Numbers, Source, Texts
from privfed.errors import InputError
from privfed.experiment.experiment import as_list, with_plural_keys
from privfed.study.study import Study

_MOST_COLUMNS, _MOST_CATEGORIES = 200, 30
_STUDY = """
# What to compare. `privfed methods` lists the methods.
methods = ["fedavg"]
model = "mlp"  # or linear, convnet-small, convnet, or your own as "FILE.py:FACTORY"
privacy = {privacy}  # record: one row is protected; client: a whole client, which takes many of them
# trust = ["nobody", "aggregation", "server"]  # compare adding all the noise with a secure sum and a trusted server
epsilons = [1, 3, 8]
delta = {delta:g}  # keep it well below one over the number of rows
repeats = 3

# Shadow federations take most of the time. For accuracy alone, set attacks = "none".
shadows = 16
# attacks = ["lira", "local-models", "analytic"]
# show_records = true  # puts raw records in the report

# Without these, the data is split at random. No guarantee protects test or public rows.
# test_data = "test{suffix}"
# public_data = "public{suffix}"
"""
_CLIENTS = """
# How rows are dealt out to clients.
# clients = 5
# partition = "dirichlet"  # iid (the default), dirichlet or classes
# dirichlet_alpha = 0.5
"""
_SETTINGS = """
# Settings that are left out get defaults from the data's size and ε.
# [settings.fedavg.record]
# rounds = 40
# clip = 1.0
"""


def write_template(path: Path, data: str | list[str], **options: Any) -> None:
    """`options` are the study's keys that say how to read the data. An existing file is never replaced."""
    options = with_plural_keys({key: value for key, value in options.items() if value not in (None, [])})
    study = Study(data=data, attacks="none", **options)
    source, names = study.read(), as_list(study.data)
    places, data = [_seen_from(path, name) for name in names], names[0]
    options |= {key: _seen_from(path, getattr(study, key)) for key in ("test_data", "public_data") if key in options}
    if isinstance(source.features, list) and Path(data).suffix != ".npz":
        options["label_column"] = source.labels.name
    rows = len(source.labels.codes)
    is_crowd = source.clients is None or len(source.clients.names) >= 50
    levels = '["none", "record", "client"]' if is_crowd else '["none", "record"]'
    kinds = f" in {len(source.labels.names)} classes" if source.target is None else ""
    parts = [
        f"# Run it with: privfed run {_one_line(path.name)}\nformat = 1\n\n",
        _commented([f"{rows:,} rows{kinds}. Paths are relative to this file."]),
        _commented(source.notes),
        tomli_w.dumps({"data": places if len(places) > 1 else places[0], **options}),
        "" if "person_column" in options else '# person_column = "patient"  # if a person can have several rows\n',
        _CLIENTS if source.clients is None else "",
        _STUDY.format(privacy=levels, delta=min(1e-5, 10.0 ** -len(str(rows))), suffix=_one_line(Path(data).suffix)),
        _declarations(source),
        _SETTINGS,
    ]
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write("".join(parts))
    except FileExistsError:
        raise InputError(f"out: {path} exists, and is left as it is. Choose another name") from None
    except OSError as error:
        raise InputError(f"out: can't write {path}: {error.strerror}") from error


def _declarations(source: Source) -> str:
    """As comments: values seen in private rows become public only if the user says so."""
    lines = ["", "These were seen in the data. Declare only what is public knowledge, and widen the bounds to match."]
    lines += [f"classes = {_listed(source.labels.names)}", "[columns]"] if source.target is None else ["[columns]"]
    if isinstance(source.features, Images):
        pixels = source.features.pixels
        lines.append(f"pixels = {{ min = {pixels.min():.12g}, max = {pixels.max():.12g} }}")
    columns = source.features[:_MOST_COLUMNS] if isinstance(source.features, list) else []
    for column in columns if source.target is None else [source.target, *columns]:
        if isinstance(column, Texts):
            continue
        if isinstance(column, Numbers):
            known = column.values[~np.isnan(column.values)]
            has_span = len(known) and known.min() < known.max()
            value = f"{{ min = {known.min():.12g}, max = {known.max():.12g} }}" if has_span else '"number"'
        else:
            value = _listed(column.names) if len(column.names) <= _MOST_CATEGORIES else '"text"'
        lines.append(f"{tomli_w.dumps({column.name: 0}).removesuffix('0' + chr(10))}{value}")
    return _commented(lines)


def _listed(names: tuple[str, ...]) -> str:
    return "[" + ", ".join(tomli_w.dumps({"a": name})[4:-1] for name in names) + "]"


def _commented(lines: list[str]) -> str:
    return "".join(f"# {_one_line(line)}\n" if line else "\n" for line in lines)


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _seen_from(path: Path, data: str) -> str:
    if data in BUILT_IN_NAMES:
        return data
    target = Path(data).expanduser().resolve()
    try:
        relative = Path(os.path.relpath(target, path.resolve().parent)).as_posix()
    except ValueError:  # on another drive
        return str(target)
    return f"./{relative}" if relative in BUILT_IN_NAMES else relative
