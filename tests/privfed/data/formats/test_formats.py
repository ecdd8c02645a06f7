"""Every format gives the records of the plain file, or says why it can't."""

import datetime
import functools
import gzip
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from privfed import InputError, Study
from privfed.data import builtin
from privfed.data.tables.columns import MISSING
from privfed.data.tables.numbers import MARKS, parse_number
from privfed.data.tables.plain_numbers import plain_numbers
from privfed.experiment.planning import load_dataset
from tests.privfed.data import saved
from tests.privfed.data.saved import LABELS, PIXELS, ROWS
from tests.privfed.tables import as_text, write


def load(data, **fields):
    return load_dataset(Study(data=data, **fields))


def written(path, write_to):
    write_to(path)
    return path


TABLES = {
    "gzip": lambda at: written(at / "t.csv.gz", lambda p: p.write_bytes(gzip.compress(as_text(ROWS).encode()))),
    "excel": lambda at: saved.workbook(at / "t.xlsx", Data=saved.typed_rows()),
    "excel as text": lambda at: saved.workbook(at / "t.xlsx", Data=ROWS),
    "excel with a title and notes": lambda at: saved.workbook(
        at / "t.xlsx", Notes=[["made", "by us"]], Data=[["Patients"], [], *([None, *row] for row in saved.typed_rows())]
    ),
    "excel named csv": lambda at: saved.workbook(at / "t.csv", Data=saved.typed_rows()),
    "parquet": lambda at: written(at / "t.parquet", saved.frame().to_parquet),
    "parquet with an index and categories": lambda at: written(
        at / "t.parquet", saved.frame().astype({"site": "category"}).set_axis(np.arange(300) ** 2).to_parquet
    ),
    "data frame": lambda _: saved.frame(),
    "data frame of objects": lambda _: saved.frame().astype(object).fillna("?"),
    "data frame of nullable types": lambda _: saved.frame().convert_dtypes(),
    "arrow table": lambda _: pa.table(saved.frame()),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_in_any_format_gives_the_same_records(tmp_path, form):
    plain, other = (load(data, label_column="outcome") for data in (write(tmp_path), TABLES[form](tmp_path)))
    assert np.array_equal(plain.x, other.x)
    assert np.array_equal(plain.y, other.y)
    assert (plain.classes, plain.encoding) == (other.classes, other.encoding)


def test_text_that_arrow_holds_as_views_is_read():
    import pyarrow as pa

    table = pa.Table.from_pandas(saved.frame())
    views = table.set_column(4, "outcome", pa.array(table["outcome"].to_pylist(), pa.string_view()))
    assert np.array_equal(load(views, label_column="outcome").y, load(table, label_column="outcome").y)


def test_a_frame_may_come_with_its_labels_apart(tmp_path):
    frame = saved.frame()
    pair = load((frame.drop(columns="outcome"), frame["outcome"]))
    assert np.array_equal(pair.x, load(write(tmp_path), label_column="outcome").x)


def test_typed_numbers_keep_their_point_beside_text_with_decimal_commas(tmp_path):
    rows = [["weight", "dose", "y"], *([1.125 + n % 7, f"{n % 5},5", n % 2] for n in range(40))]
    weight, dose = Study(data=saved.workbook(tmp_path / "t.xlsx", Data=rows)).read().features
    assert (weight.values[0], dose.values[1]) == (1.125, 1.5)


def test_typed_dates_are_left_out_with_a_note(tmp_path):
    days = [datetime.datetime(2024, 3, 1 + n % 9) for n in range(300)]
    rows = [[day, *row] for day, row in zip(["seen", *days], saved.typed_rows(), strict=True)]
    for data in (saved.workbook(tmp_path / "t.xlsx", Data=rows), saved.frame().assign(seen=days)):
        assert "Column 'seen' was left out: it holds dates." in load(data, label_column="outcome").notes


def test_several_sheets_need_a_choice(tmp_path):
    path = saved.workbook(tmp_path / "t.xlsx", North=ROWS, South=ROWS[:101])
    with pytest.raises(InputError, match=r"'North', 'South'.*--sheet"):
        load(path, label_column="outcome")
    assert len(load(path, label_column="outcome", sheet="south").y) == 100


def test_a_folder_of_tables_has_one_for_each_client(tmp_path):
    (tmp_path / "north.csv").write_text(as_text(ROWS[:101], ";"), encoding="cp1252")
    saved.frame()[100:].to_parquet(tmp_path / "south.parquet")
    (tmp_path / "README.md").write_text("Two sites")
    dataset = load(tmp_path, label_column="outcome")
    assert dataset.clients.names == ("north.csv", "south.parquet")
    assert np.array_equal(dataset.x, load(saved.frame(), label_column="outcome").x)
    with pytest.raises(InputError, match="already says who the clients are"):
        load(tmp_path, label_column="outcome", clients=3)


@given(st.lists(st.text("0123456789.,-e ", max_size=6) | st.sampled_from(["NA", "1.250", "1,250", "7"]), max_size=4))
def test_the_fast_reading_of_numbers_agrees_with_the_careful_one(cells):
    careful = {
        mark: [np.nan if cell.strip().lower() in MISSING else parse_number(cell.strip(), mark) for cell in cells]
        for mark in MARKS
    }
    if fast := plain_numbers(pa.chunked_array([pa.array(cells, pa.large_string())]), MISSING):
        np.testing.assert_equal(
            {m: list(v) for m, v in fast.items()}, {m: v for m, v in careful.items() if None not in v}
        )


def split_folder(index):
    return "train" if index < 50 else "Test"


IMAGES = {
    "image folder": lambda at: saved.image_folder(at, split_folder),
    "cifar-10": saved.cifar_folder,
    "cifar-10 one folder down": lambda at: saved.cifar_folder(at / "cifar-10-batches-bin").parent,
    "cifar-100": lambda at: saved.cifar_folder(at, hundred=True),
    "cifar archive": lambda at: saved.archived(saved.cifar_folder(at / "bin"), at / "cifar.tar.gz"),
    "arrays by name": lambda _: dict(x_train=PIXELS[:50], y_train=LABELS[:50], x_test=PIXELS[50:], y_test=LABELS[50:]),  # noqa: C408
}
GREY_IMAGES = {
    "idx": saved.idx_folder,
    "packed idx under MNIST/raw": lambda at: saved.idx_folder(at / "MNIST/raw", ".gz").parents[1],
    "grey folder": lambda at: saved.image_folder(at, split_folder, PIXELS[..., 0]),
    "grey saved as colour": lambda at: saved.image_folder(at, split_folder, PIXELS[..., :1].repeat(3, 3)),
}


@pytest.mark.parametrize("form", [*IMAGES, *GREY_IMAGES])
def test_images_in_any_format_give_the_same_records(tmp_path, form):
    pixels = PIXELS if form in IMAGES else PIXELS[..., 0]
    plain = load((pixels[:50], LABELS[:50]), test_data=(pixels[50:], LABELS[50:]))
    other = load({**IMAGES, **GREY_IMAGES}[form](tmp_path), classes=list(range(100 if form == "cifar-100" else 10)))
    assert np.array_equal(plain.x, other.x)
    assert np.array_equal(plain.y, other.y)
    assert plain.splits.test.tolist() == other.splits.test.tolist() == list(range(50, 60))


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return zip(map(Image.fromarray, PIXELS), LABELS.tolist(), strict=True)


@pytest.mark.parametrize(
    "data",
    [
        torch.utils.data.TensorDataset(torch.tensor(PIXELS).permute(0, 3, 1, 2), torch.tensor(LABELS)),
        (torch.tensor(PIXELS).float().requires_grad_(), LABELS.tolist()),
        list(zip(PIXELS, LABELS, strict=True)),
        Stream(),
    ],
    ids=lambda data: type(data).__name__,
)
def test_torch_data_gives_the_records_of_the_arrays(data):
    assert np.array_equal(load(data).x, load((PIXELS, LABELS)).x)


def test_a_list_of_pairs_has_one_for_each_client_and_its_study_file_says_what_is_missing(tmp_path):
    study = Study(data=[(PIXELS[:20], LABELS[:20]), (PIXELS[20:], LABELS[20:])])
    assert np.bincount(study.read().clients.codes).tolist() == [20, 40]
    assert not study.shows_records
    (tmp_path / "study.toml").write_text(Study(data=(PIXELS, LABELS)).to_toml())
    with pytest.raises(InputError, match="was given in Python"):
        Study.from_file(tmp_path / "study.toml").read()


def test_a_folder_as_people_keep_it(tmp_path):
    saved.image_folder(tmp_path, lambda index: ["north", "south"][index // 30])
    Image.new("RGBA", (50, 40), (9, 9, 9, 0)).save(tmp_path / "south/3/img99.PNG", "PNG")
    for litter in ("north/.DS_Store", "north/3/Thumbs.db", "notes.txt"):
        (tmp_path / litter).write_text("x")
    source = Study(data=tmp_path).read()
    assert (source.clients.names, source.features.pixels.shape) == (("north", "south"), (61, 3, 32, 32))
    assert (source.features.pixels[-1] == 255).all()
    assert {
        "1 image(s) were resized to 32×32.",
        "1 file(s) that are no images were left out, the first 'notes.txt'.",
    } <= {*source.notes}
    assert Study(data=tmp_path, image_size=8).read().features.pixels.shape[2:] == (8, 8)


def changed(folder, name, content):
    (folder / name).write_bytes(content) if content else (folder / name).unlink()
    return folder


BAD = {
    "needs its labels beside it": lambda at: changed(saved.idx_folder(at), "t10k-labels-idx1-ubyte", None),
    "not a whole IDX": lambda at: changed(saved.idx_folder(at), "t10k-labels-idx1-ubyte", saved.idx(LABELS)[:-1]),
    "not a whole CIFAR-10": lambda at: changed(saved.cifar_folder(at), "test_batch.bin", b"123"),
    "download the binary version": lambda at: changed(at, "data_batch_1", b"\x80\x02"),
    "img3.png is not a whole image": lambda at: changed(saved.image_folder(at), "3/img3.png", b"\x89PNG"),
    "can't tell the class of loose.png": lambda at: changed(saved.image_folder(at), "loose.png", b"x"),
    "could be clients or classes": lambda at: saved.image_folder(at, lambda index: "ab"[index % 2]),
    "holds no images": lambda at: at,
    "old or a password-protected Excel": lambda at: changed(at, "t.xls", b"\xd0\xcf\x11\xe0") / "t.xls",
    "not a whole Parquet": lambda at: changed(at, "t.parquet", b"PAR1 cut short") / "t.parquet",
    "is pickled": lambda at: changed(at, "t.dat", b"\x80\x04K.") / "t.dat",
    "column 'v' holds list": lambda _: saved.frame().assign(v=[[1, 2]] * 300),
    "Give its .dataset": lambda _: torch.utils.data.DataLoader([1]),
    "a pair .records, labels.": lambda _: PIXELS,
    "Did you mean 'cifar10'": lambda _: "cifra10",
}


@pytest.mark.parametrize("message", BAD)
def test_data_that_cannot_be_read_gets_its_cause(tmp_path, message):
    with pytest.raises(InputError, match=message):
        load(BAD[message](tmp_path))


def test_cifar100_gives_its_coarse_labels_on_request(tmp_path, monkeypatch):
    folder, names = saved.cifar_folder(tmp_path / "bin", hundred=True), [f"kind_{number}" for number in range(20)]
    (folder / "coarse_label_names.txt").write_text("\n".join(names) + "\n\n")
    archive = saved.archived(folder, tmp_path / "cifar.tar.gz")
    monkeypatch.setattr(builtin, "_downloaded", lambda *_: [archive])
    for data in (folder, archive, "cifar100"):
        labels = Study(data=data, label_column="coarse").read().labels
        assert [labels.names[code] for code in labels.codes] == [names[label // 5] for label in LABELS]
    fine = load("cifar100", label_column="fine")
    assert (fine.y == LABELS).all()
    assert (load("cifar100", label_column="coarse", classes=names).y == LABELS // 5).all()
    with pytest.raises(InputError, match="Did you mean 'coarse'"):
        load(folder, label_column="course")
    with pytest.raises(InputError, match="label_column applies to tables and arrays"):
        load(saved.cifar_folder(tmp_path / "ten"), label_column="coarse")


def test_mnist_and_cifar_are_downloaded_by_name(tmp_path, monkeypatch):
    saved.archived(saved.cifar_folder(tmp_path / "bin"), saved.idx_folder(tmp_path, ".gz") / "cifar-10-binary.tar.gz")

    def checksums(names):
        return {name: f"sha256:{hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()}" for name in names}

    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for name in ("MNIST_URL", "CIFAR_URL"):
            monkeypatch.setattr(builtin, name, f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(builtin, "MNIST_FILES", checksums(builtin.MNIST_FILES))
        monkeypatch.setattr(builtin, "CIFAR_FILES", {"cifar10": checksums(builtin.CIFAR_FILES["cifar10"])})
        monkeypatch.setenv("PRIVFED_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        shapes = [load(name).x.shape for name in ("MNIST", "CIFAR-10")]
        server.shutdown()
    assert shapes == [(60, 1, 32, 32), (60, 3, 32, 32)]
