"""IDX files, in which MNIST and its relatives come."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from privfed.data import limits
from privfed.data.formats.stored import read_unpacked
from privfed.errors import InputError

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_IMAGES = re.compile(r"images[-._]idx\d", re.IGNORECASE)
_TEST = re.compile(r"t10k|test", re.IGNORECASE)


def is_idx(start: bytes) -> bool:
    """Whether a file's first bytes are an IDX header."""
    return len(start) >= 8 and start[:2] == b"\0\0" and start[2] in _TYPES and 1 <= start[3] <= 4


def image_files(folder: Path) -> list[Path]:
    """One of each, where a file lies there both packed and unpacked."""
    found = sorted(path for path in folder.iterdir() if _IMAGES.search(path.name) and path.is_file())
    return [path for path in found if path.suffix != ".gz" or path.with_suffix("") not in found]


def idx_arrays(files: Sequence[Path]) -> dict[str, np.ndarray]:
    """From one file of images, or from a training and a test file. Each has its labels beside it."""
    is_test = [bool(_TEST.search(path.name)) for path in files]
    if len(files) > 1 and sorted(is_test) != [False, True]:
        names = ", ".join(path.name for path in files[:6])
        raise InputError(f"data: {names} are several sets of images. Name one, and its test set with --test-data")
    arrays: dict[str, np.ndarray] = {}
    for path, tested in zip(files, is_test, strict=True):
        part = "test" if tested and len(files) > 1 else "train"
        arrays |= {f"x_{part}": _read(path), f"y_{part}": _read(_labels_beside(path))}
    return arrays


def _labels_beside(images: Path) -> Path:
    name = re.sub(r"idx\d", "idx1", images.name.replace("images", "labels")).removesuffix(".gz")
    for path in (images.with_name(name), images.with_name(f"{name}.gz")):
        if "images" in images.name and path.is_file():
            return path
    raise InputError(
        f"data: {images.name} needs its labels beside it. Give the file of images, and name the two as in "
        "train-images-idx3-ubyte and train-labels-idx1-ubyte"
    )


def _read(path: Path) -> np.ndarray:
    content = read_unpacked(path, limits.VALUES)
    if is_idx(content) and len(content) >= (offset := 4 + 4 * content[3]):
        shape, dtype = np.frombuffer(content, ">u4", content[3], 4).tolist(), np.dtype(_TYPES[content[2]])
        if 0 < math.prod(shape) * dtype.itemsize == len(content) - offset:
            return np.frombuffer(content, dtype, offset=offset).reshape(shape).astype(dtype.newbyteorder("="))
    raise InputError(f"{path.name} is not a whole IDX file: its size does not fit its header. Download it again")
