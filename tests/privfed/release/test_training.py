"""What `train` writes, what it keeps out of the folder, and what it refuses."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import accounting
import privfed
from privfed import InputError, Study
from privfed.experiment.planning import load_dataset
from privfed.release import folder as files
from reports import ReportError
from tests.privfed.release.clinic import content, trained, visits

PLANTED = Path(__file__).parents[1] / "auditing/planted.py"


def test_the_command_needs_only_the_data_and_gives_another_model_each_time(cli, tmp_path):
    visits().to_csv(data := tmp_path / "visits.csv", index=False)
    for name in "ab":
        status, out, _ = cli(
            "train", "--data", data, "--label-column", "outcome", "--seed", 5, "--out", tmp_path / name
        )
        assert status == 0
        assert "Of 100 records in the data" in out
    first, second = content(tmp_path / "a"), content(tmp_path / "b")
    assert sorted(first) == ["model-card.md", "model.json", "preprocessing.json", "weights.safetensors"]
    assert {name for name in first if first[name] != second[name]} == {"model.json", "weights.safetensors"}
    manifest, card = json.loads(first["model.json"]), first["model-card.md"].decode()
    (stage,) = manifest["plan"]
    priced = accounting.epsilon(stage["sample_rate"], stage["noise_multiplier"], stage["steps"], 1e-5).rdp
    assert 2.99 < manifest["guarantee"]["epsilon"] == pytest.approx(priced)
    assert priced <= 3
    said = ["ε = 3 by RDP", "δ = 1e-05", "need not be trusted", "can find at most", "floating-point", "simulated"]
    said += ["public split was cut", "classes, which was inferred", "No test split was cut"]
    assert [words for words in said if words not in card] == []
    new = visits(seed=1)
    assert (privfed.load_model(tmp_path / "a").predict(new) == new.outcome).mean() > 0.8


def test_no_byte_of_the_folder_holds_a_private_value(tmp_path):
    frame = visits().assign(site=["Zuglo", "Zenith"] * 300, patient=[f"Zed{index // 2}" for index in range(600)])
    frame = frame.assign(comment=[f"Zig {index}" for index in range(600)], story="the usual story")
    frame.loc[7, ["age", "ward", "story"]] = 7351.25, "Zanzibar", "Zymurgy"
    frame.loc[0, "ward"] = frame.ward[0].upper()
    (home := tmp_path / "Zoo").mkdir()
    frame.to_csv(home / "Zebra.csv", index=False)
    (home / "Zinc.py").write_text("from privfed.models.catalogue import linear as Zeta\n")
    public = visits(seed=2).assign(comment=[f"n {index}" for index in range(600)], story="a story")
    public.loc[3, "ward"] = "marked-in-public"
    fields = {"client_column": "site", "person_column": "patient", "free_text": "story", "front_end_size": 8}
    fields |= {"seed": 918273645, "split_seed": 546372819, "public_data": public, "model": f"{home}/Zinc.py:Zeta"}
    trained(tmp_path / "out", home / "Zebra.csv", methods="local", **fields)
    everything = b"".join(name.encode() + own for name, own in content(tmp_path / "out").items())
    marks = ["Zuglo", "Zenith", "Zed1", "Zig ", "Zanzibar", "zanzibar", "ymurgy", "Zebra", "Zinc", "Zeta"]
    marks += ["EAST", "WEST", "7351.2", "918273645", "546372819", "seed", str(tmp_path)]
    needles = [*(mark.encode() for mark in marks), np.float32(7351.25).tobytes(), np.float64(7351.25).tobytes()]
    assert [needle for needle in needles if needle in everything] == []
    assert b"marked-in-public" in everything


def test_other_private_rows_change_nothing_but_the_networks(tmp_path):
    first = visits().assign(patient=np.arange(600) // 2)
    second = visits(seed=3).assign(patient=np.r_[[0] * 9, np.arange(1, 592)], age=lambda frame: frame.age * 3)
    second.loc[:400, "outcome"], second.loc[5, "age"] = "ill", np.nan
    found = []
    for name, frame in (("a", first), ("b", second)):
        frame["site"] = np.arange(600) % 3
        fields = {"person_column": "patient", "client_column": "site", "columns": {"age": {"min": 0, "max": 100}}}
        trained(tmp_path / name, frame, public_data=visits(seed=2), **fields)
        found.append(own := content(tmp_path / name))
        del own["weights.safetensors"]
        own["model.json"] = {**json.loads(own["model.json"]), "networks": None}
    assert found[0] == found[1]


def test_the_test_rows_become_private_ones_unless_they_came_as_a_test_set():
    frame = visits().assign(cost=np.r_[1e6, np.arange(599.0) % 50])
    usual = {"data": frame, "label_column": "cost", "task": "regression"}
    study = next(own for seed in range(99) if 0 in load_dataset(own := Study(**usual, split_seed=seed)).splits.test)
    studied, released = load_dataset(study), load_dataset(study, cuts_test_split=False)
    assert (released.splits.public == studied.splits.public).all()
    assert sorted([*released.splits.private, *released.splits.public]) == list(range(600))
    assert released.y[0] == 5 < studied.y[0]
    given = load_dataset(Study(**usual, test_data=frame[:50]), cuts_test_split=False).splits
    assert (given.test.tolist(), given.private.max() < 600) == (list(range(600, 650)), True)


def test_a_persons_epsilon_is_stated_with_what_it_takes_as_public(tmp_path):
    frame = visits().assign(patient=np.arange(600) // 3)
    model = trained(tmp_path, frame, person_column="patient", epsilon_for="person", clients=1)
    assert model.guarantee.epsilon < 1.2 < 2.9 < model.guarantee.person.epsilon <= 3
    card = (tmp_path / files.CARD).read_text(encoding="utf-8")
    assert "Of 100 people" in card
    assert "most rows and the most clients" in card


def test_users_text_stays_text_in_the_card(tmp_path):
    hostile = ["<img src=x onerror=alert(1)>", "`` ![a](b) `", "a\n# b", "**[c](d)** www.example.com"]
    frame = pd.DataFrame({hostile[0]: visits().age, hostile[1]: visits().age % 7, "outcome": hostile[2:] * 300})
    model = trained(tmp_path, frame, privacy="none")
    card = (tmp_path / files.CARD).read_text(encoding="utf-8")
    spans = [part for block in MarkdownIt().parse(card) for part in block.children or ()]
    shown = {span.content for span in spans if span.type == "code_inline"}
    assert {*hostile[:2], hostile[3]} <= shown
    assert {span.type for span in spans} <= {"text", "code_inline", "strong_open", "strong_close"}
    assert "\n# b" not in card
    assert "No differential-privacy guarantee" in card
    assert model.guarantee.risk is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"methods": ["fedavg", "local"], "epsilons": [1, 3]}, "one --method of fedavg, local, and one --epsilon of"),
        ({"privacy": ["none", "record"]}, "one --privacy of none, record"),
        ({"methods": "local", "privacy": "client"}, "does not cover the models"),
        ({"methods": "fedproto", "privacy": "client"}, "does not cover the models"),
        ({"methods": "desa", "variants": "published"}, "only claimed"),
        ({"grid": {"rounds": [1, 2]}}, "tuned on private rows"),
        ({"methods": "fedproto", "label_column": "age", "task": "regression"}, "needs classes"),
        ({"privacy": "none", "model": "mlp", "settings": {"learning_rate": 1e30, "rounds": 2}}, "diverged"),
        ({"methods": f"{PLANTED}:FinetunesOnRawData", "settings": {"rounds": 2}}, "an audit refutes"),
    ],
)
def test_what_can_not_be_released_is_refused(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        trained(tmp_path / "out", **fields)
    assert not (tmp_path / "out").exists()


def test_a_study_file_serves_once_flags_choose_its_cell(cli, tmp_path):
    (study := tmp_path / "study.toml").write_text(Study(methods="fedavg", settings={"rounds": 2}).to_toml())
    command = ["train", study, "--out", tmp_path / "out"]
    assert "one --privacy of none, record, client" in cli(*command)[2]
    assert "Remove --repeats" in cli(*command, "--repeats", 2)[2]
    status, _, error = cli(*command, "--privacy", "client", "--epsilon", 8, "--attack", "none")
    assert (status, "`privfed run`: --attack" in error) == (0, True)
    assert "relies on the aggregator" in privfed.load_model(tmp_path / "out").guarantee.statement
    before = content(tmp_path / "out")
    assert "already holds files" in cli(*command, "--privacy", "none")[2]
    assert content(tmp_path / "out") == before


def test_a_full_disk_leaves_no_half_of_a_model(tmp_path, monkeypatch):
    def write(path, text):
        if path.name == "b":
            raise ReportError("can't write")
        path.write_bytes(text)

    monkeypatch.setattr(files, "write_file", write)
    with pytest.raises(InputError, match="can't write"):
        files.write_folder(tmp_path, {"a": b"1", "b": b"2"})
    assert content(tmp_path) == {}


def test_no_file_holds_a_rare_value_of_the_public_split_and_a_rare_class_must_be_declared(tmp_path):
    frame = visits().assign(nurse=[f"qzx {row // 3}" for row in range(600)])
    trained(tmp_path / "model", frame)
    files = content(tmp_path / "model")
    assert [name for name, held in files.items() if b"qzx" in held] == []
    assert b"each category that at least 5 of them share" in files["model-card.md"]
    frame.loc[:3, "outcome"] = "kuru"
    with pytest.raises(privfed.InputError, match="fewer than 5 persons have: 'kuru'"):
        trained(tmp_path / "rare", frame)
    assert "kuru" in trained(tmp_path / "rare", frame, classes=["ill", "well", "kuru"]).classes_
