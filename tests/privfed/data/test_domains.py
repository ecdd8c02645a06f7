import numpy as np
import pytest

import privfed
from privfed import InputError, Study
from privfed.data.builtin import digits
from privfed.data.corruptions import SEVERITIES, corrupted
from privfed.data.reading import read_source
from privfed.experiment.planning import load_dataset
from tests.privfed.tables import as_text, patients


@pytest.mark.parametrize("name", SEVERITIES)
def test_a_corruption_grows_with_its_severity_and_touches_only_its_client(name):
    source, changes = digits(), []
    for severity in (1, 3, 5):
        found = corrupted(source, ["none", f"{name}:{severity}"], 4, np.random.default_rng(0))
        change = np.abs(found.features.pixels - source.features.pixels / 16).mean((1, 2, 3))
        assert not change[found.clients.codes % 2 == 0].any()
        changes.append(change.mean())
    assert 0 < changes[0] < changes[1] < changes[2]


def test_images_of_other_sizes_ranges_and_labels_join(tmp_path):
    source = digits()
    large = source.features.pixels[:300].repeat(3, 2).repeat(3, 3).repeat(3, 1) * 15
    np.savez(tmp_path / "large.npz", x=large.astype(np.uint8), y=source.labels.codes[:300].astype(str))
    found = read_source(["digits", str(tmp_path / "large.npz")])
    assert found.clients.names == ("digits", "large.npz")
    assert np.allclose(found.features.pixels[1797:], found.features.pixels[:300], atol=1e-5)
    assert (found.labels.codes[1797:] == found.labels.codes[:300]).all()


def files(tmp_path, edit):
    lines = patients(400)
    for name, part in (("north", lines[:201]), ("south", edit([lines[0], *lines[201:]]))):
        (tmp_path / name).mkdir()
        (tmp_path / name / "data.csv").write_text(as_text(part), encoding="utf-8")
    return [tmp_path / "north/data.csv", tmp_path / "south/data.csv"]


def test_one_table_for_each_client_in_any_column_order(tmp_path, cli):
    paths = files(tmp_path, lambda lines: [line[::-1] for line in lines])
    flags = (
        "--method",
        "local",
        "--privacy",
        "none",
        "--attack",
        "none",
        "--repeats",
        1,
        "--workers",
        1,
        "--label-column",
        "outcome",
    )
    assert cli("run", "--data", paths[0], "--data", paths[1], *flags, "--out", tmp_path / "out")[0] == 0
    (cell,) = privfed.run(Study.from_file(tmp_path / "out/study.toml"), workers=1).cells
    assert cell.per_client.names == ["north/data.csv", "south/data.csv"]
    assert cell.inter_client_accuracy > 0.65


def test_files_that_disagree_are_named(tmp_path):
    paths = files(tmp_path, lambda lines: [["extra", *line] for line in lines])
    with pytest.raises(InputError, match=r"'extra' is in only one of north/data\.csv and south/data\.csv"):
        load_dataset(Study(data=paths))


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"corruptions": ["fog:1"]}, "unknown corruption"),
        ({"corruptions": ["blur"]}, "severity from 1 to 5"),
        ({"corruptions": ["none", "blur:1"], "clients": 1}, "clients must be from 2"),
        ({"corruptions": ["none"], "partition": "iid"}, "needs partition 'domains'"),
        ({"data": ["digits", "digits"]}, "given twice"),
        ({"data": ["digits", "a.npz"], "clients": 3}, "each file is a client"),
    ],
)
def test_bad_domains_name_the_cause(fields, words):
    with pytest.raises(InputError, match=words):
        load_dataset(Study(**fields))
