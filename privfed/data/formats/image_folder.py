"""A folder of images: CLASS/image, with train/ and test/, or one folder for each client, above or below that."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from privfed.data import limits
from privfed.data.formats.stored import DATA_SUFFIXES, damaged_as
from privfed.data.source import Categories, Images, Source
from privfed.data.tables.columns import categories
from privfed.data.tables.text_column import TextColumn
from privfed.errors import InputError

# Named, because Pillow would hand some other formats to external programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm", ".pbm"}
_TRAIN, _TEST, _VALIDATION = {"train", "training"}, {"test", "testing"}, {"val", "valid", "validation"}
_SPLITS = _TRAIN | _TEST | _VALIDATION
_DEEPEST, _SMALLER = 4, "Set --image-size to shrink them, for instance to 32"


def visible(folder: Path) -> list[Path]:
    """Its entries, without what operating systems and editors leave behind."""
    litter = ("__macosx", "thumbs.db", "desktop.ini")
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "~$")) and p.name.lower() not in litter)


def read_image_folder(root: Path, side: int | None) -> Source:
    """Read a folder of images, whose subfolders name their classes. `side` is the size to scale them to."""
    found = list(_files(root, _DEEPEST))
    files = sorted((path for path in found if path.suffix.lower() in _SUFFIXES), key=_natural_order)
    if not files:
        raise _no_images(root, found)
    notes = []
    if others := [path for path in found if path.suffix.lower() not in _SUFFIXES]:
        notes.append(f"{len(others)} file(s) that are no images were left out, the first {others[0].name!r}.")
    places = [path.relative_to(root).parts[:-1] for path in files]
    levels = [[name for name in place if name.lower() not in _SPLITS] for place in places]
    for path, level in zip(files, levels, strict=True):
        if len(level) != len(levels[0]) or len(level) not in (1, 2):
            raise InputError(
                f"data: can't tell the class of {path.relative_to(root)}. Put every image in CLASS/, or every image "
                "in CLIENT/CLASS/. Folders named train and test may come at any level"
            )
    labels, clients = categories(TextColumn.of("folder", [level[-1] for level in levels]), frozenset()), None
    if len(levels[0]) == 2 and len({level[0] for level in levels}) > 1:
        clients = _clients(root, [level[0] for level in levels], labels)
        notes.append(f"The {len(clients.names)} upper folders were read as clients, and those in them as classes.")
    is_test = _test_rows(places, notes)
    return Source(root.name, _pixels(root, files, side, notes), labels, clients, is_test, notes=notes)


def _no_images(root: Path, found: list[Path]) -> InputError:
    tables = [path for path in found if path.name.lower().endswith(DATA_SUFFIXES)]
    if not tables:
        hint = f". If {found[0].name} is a table, give it by its own name" if found else ""
        return InputError(f"data: the folder {root} holds no images, tables, IDX files or CIFAR batches{hint}")
    words = {path: re.findall("[a-z]+", str(path.relative_to(root)).lower()) for path in tables}
    held_out = [path for names in (_TEST, _VALIDATION) for path in tables if names.intersection(words[path])]
    data, test = next((path for path in tables if path not in held_out), "FILE"), next(iter(held_out), "FILE")
    return InputError(
        f"data: the folder {root} has subfolders, so its tables could be clients or splits. Name each file, with one "
        f"--data for each client, and --test-data for any test set: --data {data} --test-data {test}"
    )


def _files(folder: Path, depth: int) -> Iterator[Path]:
    for path in visible(folder):
        if not path.is_dir():
            yield path
        elif depth:
            yield from _files(path, depth - 1)
        else:
            raise InputError(f"data: {path} lies too deep. Give the folder that holds one folder for each class")


def _natural_order(path: Path) -> tuple[list[str], Path]:
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path.stem)], path


def _clients(root: Path, names: list[str], labels: Categories) -> Categories:
    clients = categories(TextColumn.of("client", names), frozenset())
    if len(set(zip(clients.codes, labels.codes, strict=True))) == len(labels.names):
        raise InputError(
            f"data: no two folders in {root.name} share a subfolder's name, so they could be clients or classes. "
            "Give each client's folder with its own --data, or move the images up into their class's folder"
        )
    return clients


def _test_rows(places: list[tuple[str, ...]], notes: list[str]) -> np.ndarray | None:
    for names in (_TEST, _VALIDATION):
        is_test = np.array([any(name.lower() in names for name in place) for place in places])
        if 0 < is_test.sum() < len(places):
            notes.append(f"The {is_test.sum()} images under {min(names)}/ are the test set, and all others are split.")
            return is_test
    return None


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with damaged_as(path, "image"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about size, which is checked here, and about odd metadata
        with Image.open(path, formats=_FORMATS) as image:
            limits.check(path.name, image.width * image.height, limits.IMAGE_PIXELS, "pixels", "Shrink it")
            yield image


def _pixels(root: Path, files: list[Path], side: int | None, notes: list[str]) -> Images:
    sizes: Counter[tuple[int, int]] = Counter()
    modes = set()
    for path in files:
        with _opened(path) as image:
            sizes[image.size] += 1
            modes.add(image.mode)
    deep = {mode for mode in modes if mode[0] in "IF"}
    if deep and deep != modes:
        raise InputError(f"data: {root.name} mixes 8-bit images with deeper ones. Save all with one depth")
    mode = "F" if deep else "L" if modes <= {"1", "L", "LA"} else "RGB"
    width, height = size = (side, side) if side else sizes.most_common(1)[0][0]
    channels = 3 if mode == "RGB" else 1
    limits.check_values(root.name, len(files), channels * height * width, _SMALLER)
    pixels, resized = np.empty((len(files), height, width, channels), np.float32 if deep else np.uint8), 0
    for path, out in zip(files, pixels, strict=True):
        with _opened(path) as image:
            upright = _flattened(ImageOps.exif_transpose(image)).convert(mode)
            resized += upright.size != size
            out[:] = np.asarray(upright.resize(size, Image.Resampling.BOX)).reshape(out.shape)
        if not np.isfinite(out).all():
            raise InputError(f"{path.name} holds NaN or infinity. Replace those pixels")
    if resized:
        notes.append(f"{resized} image(s) were resized to {height}×{width}.")
    if channels == 3 and (pixels[..., 1:] == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    return Images(pixels.transpose(0, 3, 1, 2), None if deep else (0, 255))


def _flattened(image: Image.Image) -> Image.Image:
    """On white, as a viewer shows it."""
    if not image.has_transparency_data or image.mode[0] in "IF":
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
