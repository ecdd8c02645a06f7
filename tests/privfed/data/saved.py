"""One table and one set of images, saved in each format."""

import gzip
import io
import tarfile

import numpy as np
import openpyxl
import pandas as pd
from PIL import Image

from tests.privfed.tables import as_text, patients

ROWS = patients()
PIXELS = np.random.default_rng(0).integers(0, 256, (60, 32, 32, 3), dtype=np.uint8)
LABELS = (np.arange(60) % 10).astype(np.uint8)


def frame():
    return pd.read_csv(io.StringIO(as_text(ROWS)))


def typed_rows():
    return [ROWS[0], *([int(age), float(dose) if dose else None, *rest] for age, dose, *rest in ROWS[1:])]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def idx_folder(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    pack = gzip.compress if suffix else bytes
    for part, rows in (("train", slice(50)), ("t10k", slice(50, None))):
        (folder / f"{part}-images-idx3-ubyte{suffix}").write_bytes(pack(idx(PIXELS[rows, ..., 0])))
        (folder / f"{part}-labels-idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS[rows])))
    return folder


def cifar_folder(folder, hundred=False):
    folder.mkdir(parents=True, exist_ok=True)
    labels = [LABELS // 5, LABELS] if hundred else [LABELS]
    records = np.column_stack([*labels, PIXELS.transpose(0, 3, 1, 2).reshape(60, -1)])
    parts = {"data_batch_1": records[:25], "data_batch_2": records[25:50], "test_batch": records[50:]}
    for name, part in ({"train": records[:50], "test": records[50:]} if hundred else parts).items():
        (folder / f"{name}.bin").write_bytes(part.tobytes())
    return folder


def archived(folder, path):
    with tarfile.open(path, "w:gz") as archive:
        archive.add(folder, folder.name)
    return path


def image_folder(folder, place=lambda index: "", pixels=PIXELS):
    for index, (image, label) in enumerate(zip(pixels, LABELS, strict=True)):
        path = folder / place(index) / str(label) / f"img{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder
