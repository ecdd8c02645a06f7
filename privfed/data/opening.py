"""Telling what a path or an object holds, by its content more than its name."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from privfed.data.builtin import BUILT_IN
from privfed.data.formats import cifar, idx
from privfed.data.formats.delimited import read_delimited
from privfed.data.formats.excel import read_excel
from privfed.data.formats.frames import read_parquet
from privfed.data.formats.image_folder import read_image_folder, visible
from privfed.data.formats.npz import Archive
from privfed.data.formats.objects import read_object
from privfed.data.formats.stored import damaged_as, read_start, unpacked_start
from privfed.data.options import IN_MEMORY, Given, InMemory, Options
from privfed.data.source import Source
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError, unknown

Content = list[TextColumn] | Mapping[str, np.ndarray] | Source
_DATA_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".xlsx", ".xlsm", ".parquet", ".npz")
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
    files = [path for path in entries if path.name.lower().endswith(_DATA_SUFFIXES)]
    if not files or any(path.is_dir() for path in entries):
        return [given]
    if held_out := [path for path in files if path.name.lower().partition(".")[0] in ("test", "val", "validation")]:
        raise InputError(
            f"data: each file of a folder is a client, so move {held_out[0].name} out, and use --test-data"
        )
    return list(map(str, files))


def open_data(field: str, given: Given, options: Options) -> Content:
    """Read a built-in data set, a file, a folder or data in memory. `field` is the study's key that gave it."""
    if isinstance(given, InMemory):
        return read_object(field, given.value)
    if given in BUILT_IN:
        return BUILT_IN[given]()
    if given == IN_MEMORY:
        raise InputError(f"{field} was given in Python, so this file does not say where it is. Give it again")
    path = Path(given).expanduser()
    try:
        if path.is_dir():
            return _open_folder(path, options)
        if path.is_file():
            return _open_file(path, options)
    except OSError as error:
        raise InputError(f"can't read {error.filename or path}: {error.strerror}") from error
    raise InputError(f"{field}: {given} does not exist. As a name, it is an {unknown('data set', path.name, BUILT_IN)}")


def read_table(path: Path, expected_name: str | None, sheet: str | None = None) -> list[TextColumn]:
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
        return read_excel(path, expected_name, sheet)
    return read_delimited(path, expected_name)


def _open_file(path: Path, options: Options) -> Content:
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
        return cifar.read_cifar(path)
    return read_table(path, options.label_column, options.sheet)


def _open_folder(root: Path, options: Options) -> Content:
    """Data sets are often one or two folders down, as in MNIST/raw."""
    folder = root
    for _ in range(3):
        if files := idx.image_files(folder):
            return idx.idx_arrays(files)
        if cifar.holds_cifar(folder):
            return cifar.read_cifar(folder)
        if len(inner := [path for path in _listed(folder) if path.is_dir()]) != 1:
            break
        folder = inner[0]
    return read_image_folder(root, options.image_size)


def _listed(folder: Path) -> list[Path]:
    try:
        return visible(folder)
    except OSError as error:
        raise InputError(f"can't read {folder}: {error.strerror}") from error


def _zipped_names(path: Path) -> list[str]:
    with damaged_as(path, ".xlsx or .npz"), zipfile.ZipFile(path) as archive:
        return archive.namelist()
