"""A loaded model predicts as the trained one did, in the user's terms, and runs nothing that its folder names."""

import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import special

import privfed
from privfed import InputError
from privfed.data.builtin import digits
from privfed.experiment.scoring import recalibration_of
from privfed.release import training
from tests.privfed.release.clinic import content, trained, visits

OWN = """
import torch
from torch import nn

class Net(nn.Module):
    bend = staticmethod(torch.tanh)

    def __init__(self, shape, classes):
        super().__init__()
        self.frozen, self.head = nn.Linear(shape[0], 9).requires_grad_(False), nn.Linear(9, 1)
        self.register_buffer("offset", torch.randn(9), persistent=False)

    def forward(self, x):
        return self.head(self.bend(self.frozen(x) + self.offset))

class Other(Net):
    bend = staticmethod(torch.relu)

class Forgetful(nn.Linear):
    def __init__(self, shape, classes):
        super().__init__(shape[0], classes)
        self.offset = torch.randn(classes)

    def forward(self, x):
        return super().forward(x) + self.offset
"""


@pytest.fixture
def as_trained(monkeypatch):
    """The probabilities that a study would give its rows with one of the models just trained."""
    runs, train_cell = [], training.train_cell

    def watched(cell, dataset, holding):
        runs.append((cell, dataset, train_cell(cell, dataset, holding)))
        return runs[-1][2]

    def chances(model=0):
        cell, dataset, outcome = runs[-1]
        outputs = outcome.predict(model, outcome.weights.new_tensor(dataset.x)).double().numpy()
        return special.softmax(recalibration_of(outcome, model, cell.facts.task, dataset)(outputs), axis=1)

    monkeypatch.setattr(training, "train_cell", watched)
    return chances


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    trained(path := tmp_path_factory.mktemp("model"), privacy="none")
    return path


@pytest.mark.parametrize("labels", [("well", "ill"), (7, -1), (False, True)])
def test_predictions_are_the_users_labels_and_the_likeliest(tmp_path, as_trained, labels):
    frame = visits().assign(outcome=lambda own: np.where(own.outcome == "ill", labels[1], labels[0]))
    model = trained(tmp_path, frame, privacy="none")
    chances, found = model.predict_proba(frame[["ward", "age"]]), model.predict(frame)
    assert chances == pytest.approx(as_trained(), abs=1e-4)
    assert (found == model.classes_[chances.argmax(1)]).all()
    assert (found == frame.outcome).mean() > 0.95
    assert type(found.tolist()[0]) is type(labels[0])
    assert (model.predict(frame[["age", "ward"]].to_numpy()) == found).all()


def test_a_regression_predicts_in_the_targets_units(tmp_path):
    frame = visits().assign(cost=lambda own: 5000 + 30 * own.age).drop(columns="outcome")
    model = trained(tmp_path, frame, label_column="cost", task="regression", privacy="none", settings={})
    assert model.predict(frame) == pytest.approx(frame.cost, abs=30)
    with pytest.raises(InputError, match="no probabilities"):
        model.predict_proba(frame)


def test_free_text_is_read(tmp_path):
    frame = visits().assign(story=lambda own: np.where(own.outcome == "ill", "high fever, day ", "fine on day "))
    frame = frame.assign(story=frame.story + frame.index.astype(str))[["story", "outcome"]]
    model = trained(tmp_path, frame, free_text="story", front_end_size=64, privacy="none")
    assert model.predict(pd.DataFrame({"story": ["a fever", "I am fine"]})).tolist() == ["ill", "well"]


@pytest.mark.parametrize("fields", [{"model": "convnet-small"}, {"front_end": "scattering"}])
def test_images_are_encoded_as_in_training(tmp_path, as_trained, fields):
    source = digits()
    x, y = source.features.pixels[:120, 0], source.labels.codes[:120]
    model = trained(tmp_path, (x, y), label_column=None, settings={"rounds": 2}, **fields)
    assert model.predict_proba(x) == pytest.approx(as_trained(), abs=1e-3)


@pytest.mark.sweep
def test_an_encoders_folder_is_not_named_and_must_be_the_same(tmp_path, as_trained):
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "east", "west", "text"]
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    for name in ("Zither", "other"):
        BertModel(BertConfig(vocab_size=len(words), **sizes)).save_pretrained(tmp_path / name)
        (tmp_path / name / "vocab.txt").write_text("\n".join(words))
        BertTokenizer.from_pretrained(tmp_path / name).save_pretrained(tmp_path / name)
    trained(out := tmp_path / "out", free_text="ward", front_end=str(tmp_path / "Zither"))
    assert b"Zither" not in b"".join(content(out).values())
    model = privfed.load_model(out, front_end=tmp_path / "Zither")
    assert model.predict_proba(visits()) == pytest.approx(as_trained(), abs=1e-4)
    for given, message in ((None, "needs the encoder"), (tmp_path / "other", "is not the encoder")):
        with pytest.raises(InputError, match=message):
            privfed.load_model(out, front_end=given)


def test_each_client_gets_its_own_model(tmp_path, as_trained):
    settings = {"rounds": 2, "architectures": ["model", "mlp"]}
    together = trained(tmp_path, methods="feddistill", clients=3, settings=settings)
    for client in range(3):
        own = privfed.load_model(tmp_path, client=client + 1)
        assert own.predict_proba(visits()) == pytest.approx(as_trained(client), abs=1e-4)
    assert together.predict_proba(visits()) == pytest.approx(sum(map(as_trained, range(3))) / 3, abs=1e-4)
    with pytest.raises(InputError, match="from 1 to 3"):
        privfed.load_model(tmp_path, client=0)


def test_a_users_model_loads_only_from_the_code_that_the_caller_gives(tmp_path, as_trained):
    (code := tmp_path / "own.py").write_text(OWN)
    usual = {"seed": 4, "privacy": "none", "settings": {"rounds": 2}}
    trained(out := tmp_path / "out", model=f"{code}:Net", **usual)
    model = privfed.load_model(out, model=f"{code}:Net")
    assert model.predict_proba(visits()) == pytest.approx(as_trained(), abs=1e-4)
    for given, message in ((None, "FILE.py:FACTORY"), (f"{code}:Other", "other outputs"), (f"{code}:Forgetful", "fit")):
        with pytest.raises(InputError, match=message):
            privfed.load_model(out, model=given)
    with pytest.raises(InputError, match="parameters or buffers"):
        trained(tmp_path / "never", model=f"{code}:Forgetful", **usual)
    assert not (tmp_path / "never").exists()


def test_a_folder_can_not_run_code(folder, tmp_path):
    out, ran = shutil.copytree(folder, tmp_path / "out"), tmp_path / "ran"

    class Trap:
        def __reduce__(self):
            return ran.touch, ()

    (out / "weights.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(InputError, match="no safetensors file"):
        privfed.load_model(out)
    shutil.copy(folder / "weights.safetensors", out)
    (out / "trap.py").write_text(f"open({str(ran)!r}, 'w')\n")
    manifest = json.loads((out / "model.json").read_bytes())
    manifest["networks"][0]["architecture"] = f"{out}/trap.py:make"
    (out / "model.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="not built in"):
        privfed.load_model(out)
    assert not ran.exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("model.json", None, "folder that `privfed train` wrote"),
        ("model.json", "{", "not valid JSON"),
        ("model.json", '{"format": 2}', "later version"),
        ("model.json", "[]", "damaged"),
        ("preprocessing.json", "{}", "damaged"),
        ("weights.safetensors", "", "no safetensors"),
    ],
)
def test_a_damaged_folder_is_named(folder, tmp_path, name, text, message):
    path = shutil.copytree(folder, tmp_path / "out") / name
    path.unlink() if text is None else path.write_text(text)
    with pytest.raises(InputError, match=message):
        privfed.load_model(path.parent)


def test_missing_columns_and_needless_arguments_are_named(folder):
    with pytest.raises(InputError, match=r"lacks the column.* 'ward'"):
        privfed.load_model(folder).predict(visits().drop(columns="ward"))
    for argument in ({"client": 1}, {"model": "a.py:b"}, {"front_end": "x"}):
        with pytest.raises(InputError, match="Remove the argument"):
            privfed.load_model(folder, **argument)
