"""Telling what a path or an object holds, by its content more than its name."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from privfed.data import builtin
from privfed.data.builtin import BUILT_IN
from privfed.data.formats import cifar, idx
from privfed.data.formats.delimited import read_delimited
from privfed.data.formats.excel import read_excel
from privfed.data.formats.frames import read_parquet
from privfed.data.formats.grid import Reading
from privfed.data.formats.image_folder import read_image_folder, visible
from privfed.data.formats.npz import Archive
from privfed.data.formats.objects import read_object
from privfed.data.formats.stored import DATA_SUFFIXES, damaged_as, read_start, unpacked_start
from privfed.data.options import IN_MEMORY, LABEL_NAMES, Given, InMemory, Options
from privfed.data.source import Source
from privfed.data.tables.text_column import TextColumn, tidy
from privfed.errors import InputError, unknown

Content = list[TextColumn] | Mapping[str, np.ndarray] | Source
_HELD_OUT = {"test", "testing", "testset", "val", "valid", "validation", "eval", "holdout", "dev"}
_TRAINING = {"train", "training", "trainset"}
_PICKLE = "is pickled, and is never loaded. Save the data as CSV, Parquet or .npz"
_REFUSED_SUFFIXES = {
    **dict.fromkeys((".pkl", ".pickle", ".pt", ".pth", ".joblib"), _PICKLE),
    **dict.fromkeys((".json", ".jsonl", ".ods", ".xlsb"), "is in a format that is not read. Save it as CSV or .xlsx"),
}
_REFUSED_STARTS = {
    b"\x93NUMPY": "holds one array. Save records and labels together, with numpy.savez(path, x=records, y=labels)",
    b"\xd0\xcf\x11\xe0": "is an old or a password-protected Excel file. Save it as .xlsx without a password, or as CSV",
    b"\x89PNG": "is one image. Give the folder that holds one folder of images for each class",
    **dict.fromkeys((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), _PICKLE),
}


def client_files(given: Given) -> list[Given]:
    """A folder of tables or archives stands for its files."""
    if isinstance(given, InMemory) or given in BUILT_IN or not (folder := Path(given).expanduser()).is_dir():
        return [given]
    entries = _listed(folder)
    files = [path for path in entries if path.name.lower().endswith(DATA_SUFFIXES)]
    if not files or any(path.is_dir() for path in entries):
        return [given]
    if held_out := _held_out(files):
        raise InputError(
            f"data: each file of a folder is a client, so move {held_out[0].name} out, and use --test-data"
        )
    return list(map(str, files))


def open_data(field: str, given: Given, options: Options, notes: list[str]) -> Content:
    """Read a built-in data set, a file, a folder or data in memory. `field` is the study's key that gave it."""
    if isinstance(given, InMemory):
        return read_object(field, given.value)
    if given in builtin.CIFAR_FILES:
        return builtin.cifar(given, options.label_column)
    if given in BUILT_IN:
        return BUILT_IN[given]()
    if given == IN_MEMORY:
        raise InputError(f"{field} was given in Python, so this file does not say where it is. Give it again")
    path = Path(given).expanduser()
    try:
        if path.is_dir():
            return _open_folder(path, options)
        if path.is_file():
            return _open_file(path, options, notes)
    except OSError as error:
        raise InputError(f"can't read {error.filename or path}: {error.strerror}") from error
    raise InputError(f"{field}: {given} does not exist. As a name, it is an {unknown('data set', path.name, BUILT_IN)}")


def read_table(path: Path, reading: Reading) -> list[TextColumn]:
    """Read the columns of a Parquet, Excel or delimited file, whichever its first bytes show it to be."""
    start = read_start(path)
    for magic, problem in _REFUSED_STARTS.items():
        if start.startswith(magic):
            raise InputError(f"{path.name} {problem}")
    if start.startswith(b"PAR1"):
        return read_parquet(path)
    if start.startswith(b"PK\x03\x04"):
        if "xl/workbook.xml" not in _zipped_names(path):
            raise InputError(f"{path.name} is a zip archive. Unpack it, and give the file or folder in it")
        return read_excel(path, reading)
    return read_delimited(path, reading)


def _open_file(path: Path, options: Options, notes: list[str]) -> Content:
    if problem := _REFUSED_SUFFIXES.get(path.suffix.lower()):
        raise InputError(f"{path.name} {problem}")
    start = unpacked_start(path)
    if path.suffix.lower() == ".npz" or (
        start.startswith(b"PK\x03\x04") and any(name.endswith(".npy") for name in _zipped_names(path))
    ):
        return Archive(path)
    if idx.is_idx(start):
        return idx.idx_arrays([path])
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return cifar.read_cifar(path, options.label_column)
    expected = LABEL_NAMES if options.label_column is None else frozenset({tidy(options.label_column).casefold()})
    return read_table(path, Reading(expected, options.sheet, options.encoding, options.header, notes))


def _open_folder(root: Path, options: Options) -> Content:
    """Data sets are often one or two folders down, as in MNIST/raw."""
    folder = root
    for _ in range(3):
        if files := idx.image_files(folder):
            return idx.idx_arrays(files)
        if cifar.holds_cifar(folder):
            return cifar.read_cifar(folder, options.label_column)
        if len(inner := [path for path in _listed(folder) if path.is_dir()]) != 1:
            break
        folder = inner[0]
    return read_image_folder(root, options.image_size)


def _held_out(files: list[Path]) -> list[Path]:
    """Files named as test sets: alone, or beside a training file or one of the same name. Val-de-Marne is a place."""
    words = {
        path: {*map(str.lower, re.findall(r"[A-Z]?[a-z]+|[A-Z]+|\d+", path.name.partition(".")[0]))} for path in files
    }
    has_training = any(own & _TRAINING for own in words.values())
    rests = {path: own - _HELD_OUT for path, own in words.items() if own & _HELD_OUT}
    return [path for path, rest in rests.items() if has_training or rest <= {"set", "data"} or rest in words.values()]


def _listed(folder: Path) -> list[Path]:
    try:
        return visible(folder)
    except OSError as error:
        raise InputError(f"can't read {folder}: {error.strerror}") from error


def _zipped_names(path: Path) -> list[str]:
    with damaged_as(path, ".xlsx or .npz"), zipfile.ZipFile(path) as archive:
        return archive.namelist()
