"""Oversized files are refused under a memory cap, and damaged ones never crash a reader."""

import gzip
import io
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from privfed import InputError, Study
from privfed.data import limits
from privfed.experiment.planning import load_dataset
from tests.privfed.data import saved
from tests.privfed.tables import as_text

CAPPED = """
import resource, sys
from privfed import InputError, Study
resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9, 3 * 10**9))
for path in sys.argv[1:]:
    try:
        print("read", Study(data=path, attacks="none").read().name)  # attacks would import torch
    except InputError as error:
        print(error)
print(next(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


def oversized(folder):
    """Small on disk, and each with the words of its refusal."""
    with (folder / "huge.csv").open("wb") as file:
        file.write(b"a,y\n")
        file.truncate(limits.TABLE_BYTES + 1)
    (folder / "bomb.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 2**22) * 70)
    (folder / "cells.csv.gz").write_bytes(gzip.compress((b"," * 1023 + b"\n") * 1024) * 100)
    (folder / "spaces.txt.gz").write_bytes(
        gzip.compress((b"1 " * 1023 + b"1\n") * 1024) * 20 + gzip.compress(b"1" * 2**23)
    )
    (folder / "wide.csv").write_text(",".join(map(str, range(limits.COLUMNS + 1))) + "\n")
    (folder / "line.csv").write_text("a,y\n" + "1," * limits.LINE_CHARACTERS)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)})
    with zipfile.ZipFile(folder / "claims.npz", "w") as archive:
        for name in "xy":
            archive.writestr(f"{name}.npy", header.getvalue())
    with zipfile.ZipFile(folder / "bomb.npz", "w") as archive:
        archive.writestr("x.npy", b"0")
        archive.getinfo("x.npy").file_size = limits.ARRAY_BYTES + 1
    book = openpyxl.Workbook()
    book.active.append(["a", "y"])
    book.active["XFD1048576"] = 1
    book.save(folder / "sparse.xlsx")
    long = pa.DictionaryArray.from_arrays(np.zeros(10**5, np.int8), ["x" * 10**6])
    parquet.write_table(pa.table({"a": long}), folder / "dictionary.parquet", store_schema=False)
    parquet.write_table(pa.table({"a": pa.nulls(limits.ROWS + 1, pa.int8())}), folder / "rows.parquet")
    (folder / "photos/cat").mkdir(parents=True)
    Image.new("1", (9000, 9000)).save(folder / "photos/cat/large.png")
    (folder / "many/cat").mkdir(parents=True)
    Image.new("1", (7000, 7000)).save(folder / "many/cat/0.png")
    for number in range(1, 25):
        (folder / f"many/cat/{number}.png").write_bytes((folder / "many/cat/0.png").read_bytes())
    (folder / "train-images-idx3-ubyte").write_bytes(b"\0\0\x08\x03" + b"\xff" * 12)
    return {
        "huge.csv": "1,000,000,000 bytes",
        "bomb.csv.gz": "bytes when unpacked",
        "cells.csv.gz": "100,000,000 cells",
        "spaces.txt.gz": "characters in a line",
        "wide.csv": "20,000 columns",
        "line.csv": "characters in a line",
        "claims.npz": "values in an array",
        "bomb.npz": "bytes when unpacked",
        "sparse.xlsx": "16384 fields",
        "dictionary.parquet": "bytes of text",
        "rows.parquet": "10,000,000 rows",
        "photos": "50,000,000 pixels",
        "many": "--image-size",
        "train-images-idx3-ubyte": "does not fit its header",
    }


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("gzipped", [False, pytest.param(True, marks=pytest.mark.sweep)])
def test_oversized_files_are_refused_in_little_memory(tmp_path, gzipped):
    words = {name: own for name, own in oversized(tmp_path).items() if name.endswith(".gz") == gzipped}
    run = subprocess.run(
        [sys.executable, "-c", CAPPED, *words], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    *answers, kilobytes = run.stdout.splitlines()
    for expected, answer in zip(words.values(), answers, strict=True):
        assert expected in answer
    assert int(kilobytes) < 550_000


@pytest.mark.parametrize("top", ["a,y\n", "@relation r\n@attribute a real\n@attribute y {0,1}\n@data\n"])
def test_rows_are_counted_without_the_empty_lines(tmp_path, monkeypatch, top):
    monkeypatch.setattr(limits, "ROWS", 40)
    rows = top + "3,0\n5,1\n\n" * 20
    (tmp_path / "t.csv").write_text(rows)
    assert len(Study(data=tmp_path / "t.csv").read().labels.codes) == 40
    (tmp_path / "t.csv").write_text(rows + "4,1\n")
    with pytest.raises(InputError, match="limit of 40 rows"):
        Study(data=tmp_path / "t.csv").read()


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"repeats": 1000, "epsilons": [1, 2]}, "20,000 cells"), ({"clients": 10**6}, "clients: should be less")],
)
def test_an_oversized_study_is_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Study(**fields)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """By format: what to read, and the file in it to damage."""
    at, frame = tmp_path_factory.mktemp("fuzz"), saved.frame()[:40].rename(columns={"outcome": "y"})
    rows = [list(frame), *saved.typed_rows()[1:41]]
    frame.to_parquet(at / "t.parquet", compression=None)
    (at / "t.csv.gz").write_bytes(gzip.compress(as_text([list(frame), *saved.ROWS[1:41]]).encode(), mtime=0))
    np.savez(at / "t.npz", x=saved.PIXELS[:, :2, :2], y=saved.LABELS)
    files = {name: (at / name, at / name) for name in ("t.parquet", "t.csv.gz", "t.npz")}
    return files | {
        "t.xlsx": (saved.workbook(at / "t.xlsx", Data=rows),) * 2,
        "idx": (saved.idx_folder(at / "idx"), at / "idx/train-labels-idx1-ubyte"),
        "cifar": (saved.cifar_folder(at / "cifar"), at / "cifar/test_batch.bin"),
        "images": (saved.image_folder(at / "images", pixels=saved.PIXELS[:, :3, :3]), at / "images/0/img0.png"),
    }


@pytest.mark.parametrize("kind", ["t.parquet", "t.csv.gz", "t.npz", "t.xlsx", "idx", "cifar", "images"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(edits=st.lists(st.tuples(st.integers(-300, 3000), st.binary(max_size=3), st.integers(0, 3)), max_size=4))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(samples, kind, edits):
    data, file = samples[kind]
    whole = content = file.read_bytes()
    for position, insert, cut in edits:
        position %= len(whole)
        content = content[:position] + insert + content[position + (cut or len(insert)) :]
    file.write_bytes(content)
    try:
        assert np.isfinite(load_dataset(Study(data=data)).x).all()
    except InputError:
        assert content != whole
    finally:
        file.write_bytes(whole)
