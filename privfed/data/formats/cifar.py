"""CIFAR-10 and CIFAR-100 in their binary version, from a folder or as the publisher's archive."""

import re
import tarfile
from pathlib import Path, PurePosixPath

import numpy as np

from privfed.data import limits
from privfed.data.formats.stored import damaged_as, read_unpacked
from privfed.data.source import Categories, Images, Source
from privfed.errors import InputError, unknown

_PARTS = re.compile(r"(data_batch_\d+|test_batch|train|test)\.bin|batches\.meta\.txt|(fine|coarse)_label_names\.txt")
_PICKLED = re.compile(r"data_batch_\d+|batches\.meta|meta")
_KINDS = {"coarse": (0, 20), "fine": (1, 100)}  # CIFAR-100's labels: their byte in a record, and their number
_SHAPE, _MOST_MEMBERS = (3, 32, 32), 1000


def holds_cifar(folder: Path) -> bool:
    """Whether a folder has CIFAR's batch files, binary or pickled."""
    names = (path.name for path in folder.iterdir() if path.is_file())
    return any(_PARTS.fullmatch(name) or _PICKLED.fullmatch(name) for name in names)


def read_cifar(path: Path, label_column: str | None = None) -> Source:
    """Read CIFAR's binary batches from a folder or an archive. Pickled ones are refused.

    CIFAR-100 gives its 100 classes, or with `label_column` "coarse" its 20 superclasses.
    """
    if path.is_dir():
        parts = (file for file in path.iterdir() if _PARTS.fullmatch(file.name))
        files = {file.name: read_unpacked(file, limits.VALUES) for file in parts}
    else:
        files = _unpacked(path)
    batches = sorted((name for name in files if name.endswith(".bin")), key=lambda name: ("test" in name, name))
    if not batches:
        raise InputError(
            f"data: {path.name} holds no CIFAR batches named *.bin. The Python version is pickled, and is never "
            "loaded: download the binary version. Unpack any other archive first"
        )
    is_hundred = "train.bin" in files or "test.bin" in files
    kind = (label_column or "fine").casefold()
    if is_hundred and kind not in _KINDS:
        raise unknown("label_column of CIFAR-100:", label_column or "", _KINDS)
    counts = [count for _, count in _KINDS.values()] if is_hundred else [10]
    place, count = _KINDS[kind] if is_hundred else (0, 10)
    tables = [_records(name, files[name], counts) for name in batches]
    records = np.concatenate(tables)
    names = files.get(f"{kind}_label_names.txt" if is_hundred else "batches.meta.txt", b"").decode(errors="replace")
    classes = names.split() if len(set(names.split())) == len(names.split()) == count else map(str, range(count))
    is_test = np.repeat(["test" in name for name in batches], list(map(len, tables)))
    return Source(
        path.name,
        Images(records[:, len(counts) :].reshape(-1, *_SHAPE), (0, 255)),
        Categories(
            label_column if is_hundred and label_column else "class", records[:, place].astype(np.int64), tuple(classes)
        ),
        is_test=is_test if 0 < is_test.sum() < len(is_test) else None,
    )


def _records(name: str, content: bytes, classes: list[int]) -> np.ndarray:
    width = len(classes) + int(np.prod(_SHAPE))
    if content and len(content) % width == 0:
        records = np.frombuffer(content, np.uint8).reshape(-1, width)
        if (records[:, : len(classes)] < classes).all():
            return records
    raise InputError(f"{name} is not a whole CIFAR-{classes[-1]} batch, of {width} bytes a record. Download it again")


def _unpacked(path: Path) -> dict[str, bytes]:
    """Into memory: nothing is written to disk."""
    files, size = {}, 0
    with damaged_as(path, "tar"), tarfile.open(path, "r|*") as archive:
        for count, member in enumerate(archive):
            size += member.size
            limits.check(path.name, size, limits.VALUES, "bytes when unpacked")
            limits.check(path.name, count, _MOST_MEMBERS, "files", "Unpack it, and give its folder")
            name = PurePosixPath(member.name).name
            if member.isfile() and _PARTS.fullmatch(name) and (file := archive.extractfile(member)):
                files[name] = file.read()
    return files
