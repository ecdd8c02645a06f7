import functools
import gzip
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from privfed import InputError
from privfed.data import builtin
from privfed.data.dataset import prepare
from privfed.data.reading import read_source
from privfed.data.tables.numbers import parse_number
from tests.privfed.tables import as_text, patients, write

ROWS = patients()
TEXT = as_text(ROWS)


def load(path, label="outcome", **options):
    return prepare(read_source(str(path), label, **options), np.random.default_rng(0))


def load_bytes(folder, content, **options):
    (folder / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(folder / "table.csv", **options)


def changed(column, change):
    return [ROWS[0], *([*row[:column], change(row[column], i), *row[column + 1 :]] for i, row in enumerate(ROWS[1:]))]


def with_column(name, value):
    return as_text([[name, *ROWS[0]], *([value(index), *row] for index, row in enumerate(ROWS[1:]))])


def test_a_table_is_read_with_its_types_and_missing_values(tmp_path):
    source = read_source(str(write(tmp_path)), "outcome", "site")
    age, dose, region = source.features
    assert age.values.tolist() == [float(row[0]) for row in ROWS[1:]]
    assert np.isnan(dose.values).tolist() == [row[1] == "" for row in ROWS[1:]]
    assert [region.names[code] for code in region.codes] == [row[2] for row in ROWS[1:]]
    assert (source.labels.names, source.clients.names) == (("ill", "well"), ("A", "B", "C"))


SAVED_FORMS = {
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16": as_text(ROWS, "\t").encode("utf-16"),
    "windows-1252": TEXT.encode("cp1252"),
    "crlf": TEXT.replace("\n", "\r\n"),
    "decimal commas": as_text(changed(1, lambda cell, _: cell.replace(".", ",")), ";"),
    "thousands": as_text(changed(1, lambda cell, _: cell and f"${float(cell):,.2f}")),
    "sep line": "sep=;\n" + as_text(ROWS, ";"),
    "title": "Patients, 2024,,,\nExported\n\n" + TEXT,
    "empty rows": TEXT.replace("\n", "\n,,,,\n\n", 9),
    "spaces": as_text([[f" {cell} " for cell in row] for row in ROWS]),
    "missing": as_text(changed(1, lambda cell, index: cell or ["?", "NA", "null", "-"][index % 4])),
    "label case": as_text(changed(4, lambda cell, index: cell.upper() if index % 2 else cell)),
    "full stops": as_text(changed(4, lambda cell, index: f"{cell}." if index > 200 else cell)),
    "header case": TEXT.replace("outcome", "Outcome"),
    "row numbers": with_column("", str),
    "identifiers": with_column("patient", lambda index: f"P{index * 7919}"),
    "dates": with_column("seen", lambda index: f"2024-03-{index % 9 + 10}"),
    "constant": with_column("year", lambda _: "2024"),
    "no label": TEXT + "50,1.5,north,A,\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_other_ways_to_save_a_table_give_the_same_records(tmp_path, form):
    clean, saved = load_bytes(tmp_path, TEXT), load_bytes(tmp_path, SAVED_FORMS[form])
    assert np.array_equal(clean.x, saved.x)
    assert np.array_equal(clean.y, saved.y)
    leaves_out = form in ("row numbers", "identifiers", "dates", "constant", "no label")
    assert any("left out" in note for note in saved.notes) == leaves_out


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (as_text(ROWS[:1]), "no rows"),
        (as_text(ROWS[:5]), "4 rows leave"),
        (TEXT + "1,2\n", "line 302: 2 fields"),
        (TEXT.replace("dose", "age"), "2 columns are named 'age'"),
        (TEXT.replace("outcome", "outcomes"), "Did you mean 'outcomes'"),
        (as_text(changed(0, lambda cell, index: "4O" if index == 8 else cell)), "column 'age', line 10: '4O'"),
        (as_text(changed(1, lambda cell, index: "inf" if index == 0 else cell)), "column 'dose', line 2: 'inf'"),
        (as_text(changed(1, lambda _, index: f"1,{index:03}"), ";"), "decimal comma or a thousands comma"),
        (as_text(changed(4, lambda *_: "well")), "'outcome' has only one class"),
        (as_text(changed(4, lambda _, index: f"{index}.5")), "does not hold classes"),
        (as_text(changed(3, lambda cell, index: '"A' if index == 0 else cell), ";"), "line 2: a quote is not closed"),
        (TEXT + "1,2,no\0rth,A,ill\n", "line 302: it holds a NUL"),
        (b"PK\x03\x04", "not a whole .xlsx"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_table_gets_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        load_bytes(tmp_path, content)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 900), st.sampled_from([*',;"\n\r\0 -e.%', "", "1e999", "\xff"])), max_size=6))
def test_a_damaged_table_is_read_or_refused_and_never_crashes(tmp_path, edits):
    text = as_text(ROWS[:36])
    for position, insert in edits:
        text = text[:position] + insert + text[position + 1 :]
    try:
        dataset = load_bytes(tmp_path, text)
    except InputError:
        return
    assert np.isfinite(dataset.x).all()


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("1.234,5 €", ",", 1234.5),
        ("(12)", ".", -12),
        ("−1e3", ".", -1000),
        ("5%", ".", 0.05),
        ("1,23", ".", None),
        ("1_0", ".", None),
    ],
)
def test_numbers_as_people_write_them(text, decimal, value):
    assert parse_number(text, decimal) == value


def test_scalers_and_vocabularies_ignore_private_rows(tmp_path):
    clean = load_bytes(tmp_path, TEXT)
    victim = clean.splits.private[0]
    rows = [list(row) for row in ROWS]
    rows[1 + victim][:3] = ["1e6", "1e30", "a secret place"]
    altered = load_bytes(tmp_path, as_text(rows))
    assert altered.encoding == clean.encoding
    assert np.flatnonzero((altered.x != clean.x).any(1)).tolist() == [victim]


def test_one_wild_public_value_barely_moves_the_scaler(tmp_path):
    clean = load_bytes(tmp_path, TEXT)
    wild = load_bytes(tmp_path, as_text(changed(0, lambda cell, i: "1e6" if i == clean.splits.public[0] else cell)))
    assert wild.encoding.columns[0].scale == pytest.approx(clean.encoding.columns[0].scale, rel=0.1)


def test_a_row_decodes_to_the_users_values(tmp_path):
    dataset = load_bytes(tmp_path, TEXT)
    assert dataset.encoding.decode(dataset.x[3]) == [ROWS[4][0], "(missing)", *ROWS[4][2:4]]


IMAGES = np.random.default_rng(0).integers(0, 256, (60, 6, 6, 3), dtype=np.uint8)
LABELS = np.arange(60) % 3


def load_arrays(folder, **arrays):
    np.savez(folder / "train.npz", **arrays)
    return load(folder / "train.npz", None)


@pytest.mark.parametrize(
    "labels",
    [np.array(["a", "b", "c"])[LABELS], LABELS[:, None], np.eye(3)[LABELS], LABELS * 10.0, LABELS.astype("S1")],
)
def test_labels_in_any_form_give_the_same_classes(tmp_path, labels):
    assert load_arrays(tmp_path, x=IMAGES, y=labels).y.tolist() == LABELS.tolist()


def test_channels_may_come_first_or_last(tmp_path):
    first = load_arrays(tmp_path, X=IMAGES.transpose(0, 3, 1, 2), labels=LABELS)
    assert first.input_shape == (3, 6, 6)
    assert np.array_equal(first.x, load_arrays(tmp_path, x=IMAGES, y=LABELS).x)


def test_an_archives_own_test_set_is_kept(tmp_path):
    dataset = load_arrays(tmp_path, x_train=IMAGES[:50], y_train=LABELS[:50], x_test=IMAGES[50:], y_test=LABELS[50:])
    assert dataset.splits.test.tolist() == list(range(50, 60))


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": IMAGES, "y": LABELS[:5]}, r"'y' is \(5,\)"),
        ({"x": IMAGES}, "array named 'y'"),
        ({"x": IMAGES.astype(object), "y": LABELS}, "Python objects"),
        ({"x": np.where(IMAGES == 7, np.nan, IMAGES), "y": LABELS}, "nan is not a usable value"),
        ({"x": IMAGES, "y": np.ones((60, 3))}, "one-hot"),
    ],
)
def test_a_bad_archive_gets_its_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message) as error:
        load_arrays(tmp_path, **arrays)
    assert "allow_pickle" not in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"), (b"\x80\x04K.", "not a whole")],
)
def test_a_file_that_is_no_archive_says_what_it_is(tmp_path, content, message):
    (tmp_path / "train.npz").write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        load(tmp_path / "train.npz", None)
    assert "pickle" not in str(error.value)


@pytest.mark.skipif(not builtin.DEBIAN_FASHION.is_dir(), reason="needs Debian's dataset-fashion-mnist")
def test_fashion_mnist_keeps_its_official_test_set():
    dataset = load("fashion-mnist", None)
    assert dataset.x.shape == (70_000, 1, 28, 28)
    assert dataset.splits.test.tolist() == list(range(60_000, 70_000))
    assert dataset.classes[dataset.y[0]] == "Ankle boot"


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Four tiny IDX files on a local server, in place of the publisher's."""
    checksums = {}
    for name in builtin.FASHION_FILES:
        array = IMAGES[..., 0] if "images" in name else LABELS.astype(np.uint8)
        content = gzip.compress(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())
        (tmp_path / name).write_bytes(content)
        checksums[name] = f"sha256:{hashlib.sha256(content).hexdigest()}"
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(builtin, "DEBIAN_FASHION", tmp_path / "not installed")
        monkeypatch.setattr(builtin, "FASHION_URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(builtin, "FASHION_FILES", checksums)
        monkeypatch.setenv("PRIVFED_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path
        server.shutdown()


def test_fashion_mnist_is_downloaded_once(mirror):
    assert np.array_equal(builtin.fashion_mnist().features.pixels[:60, 0], IMAGES[..., 0])
    for name in builtin.FASHION_FILES:
        (mirror / name).unlink()
    assert len(builtin.fashion_mnist().labels.codes) == 120


def test_a_tampered_download_is_refused(mirror):
    (mirror / "train-images-idx3-ubyte.gz").write_bytes(b"other")
    with pytest.raises(InputError, match="checksum is wrong"):
        builtin.fashion_mnist()
