import json

import numpy as np
import pytest
import torch

import privfed
from privfed import InputError, Study
from privfed.data.builtin import digits
from privfed.experiment import features
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility
from privfed.methods.registry import METHODS
from privfed.models.front_ends import front_end
from tests.privfed.tables import write

PIXELS, LABELS = digits().features.pixels[:300], digits().labels.codes[:300]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    from transformers import ViTConfig, ViTModel

    folder = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    torch.manual_seed(0)
    ViTModel(ViTConfig(image_size=16, patch_size=4, **sizes), add_pooling_layer=False).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": {"height": 16, "width": 16}}))
    return str(folder)


def load(front_end, pixels=PIXELS, **fields):
    return load_dataset(
        Study(data=(pixels, LABELS), columns={"pixels": {"min": 0, "max": 16}}, front_end=front_end, **fields)
    )


@pytest.mark.parametrize(("kind", "width"), [("scattering", 81 * 2 * 2), ("encoder", 32)])
def test_a_records_features_depend_on_no_other_private_record_and_are_cached(kind, width, encoder, monkeypatch):
    name = encoder if kind == "encoder" else kind
    first, changed = load(name), 16 - PIXELS
    kept, other = first.splits.private[:2]
    unchanged = [kept, *first.splits.public] if kind == "encoder" else [kept]
    changed[unchanged] = PIXELS[unchanged]
    others = load(name, changed)
    assert first.x.shape == (300, width)
    assert np.array_equal(first.x[kept], others.x[kept])
    assert not np.allclose(first.x[other], others.x[other], atol=0.1)
    monkeypatch.setattr(features, "_computed", None)
    assert np.array_equal(load(name).x, first.x)
    shift = load(name, split_seed=1).x - first.x
    assert np.ptp(shift, axis=0).max() < 1e-6 if kind == "encoder" else not shift.any()


def test_an_encoders_features_are_centred_on_the_public_split(encoder):
    dataset = load(encoder)
    assert np.abs(dataset.x[dataset.splits.public].mean(0)).max() < 1e-5


def test_scattering_is_normalised_in_27_groups():
    groups = load("scattering").x.reshape(300, 27, -1)
    assert np.abs(groups.mean(2)).max() < 1e-2
    assert groups[:, 0].std(1) == pytest.approx(1, abs=0.02)


def test_an_encoder_may_see_another_size(encoder):
    assert not np.array_equal(load(encoder).x, load(encoder, front_end_size=8).x)


def test_a_masked_autoencoder_sees_every_patch(tmp_path):
    from transformers import ViTMAEConfig, ViTMAEModel

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    ViTMAEModel(ViTMAEConfig(image_size=16, patch_size=4, **sizes)).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": {"height": 16, "width": 16}}))
    front = front_end(str(tmp_path), (3, 16, 16), None)
    first, second = front.features(front.module, torch.rand(1, 3, 16, 16).expand(2, -1, -1, -1))
    assert torch.allclose(first, second, atol=1e-4)


@pytest.mark.parametrize(("side", "seen"), [(None, 32), (64, 64)])
def test_an_encoder_gets_images_as_its_own_processor_makes_them(side, seen, tmp_path):
    from transformers import MobileViTConfig, MobileViTModel

    config = MobileViTConfig(hidden_sizes=[8, 8, 8], neck_hidden_sizes=[8] * 7, num_attention_heads=1)
    MobileViTModel(config).save_pretrained(tmp_path)
    settings = {"size": 40, "crop_size": 32, "do_flip_channel_order": True}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(settings))
    front, inputs = front_end(str(tmp_path), (3, 8, 8), side), []
    front.module.register_forward_pre_hook(lambda _, __, named: inputs.append(named["pixel_values"]), with_kwargs=True)
    front.features(front.module, torch.tensor([1.0, 0.2, 0.0]).view(1, 3, 1, 1).expand(1, 3, 8, 8))
    assert torch.allclose(inputs[0], torch.tensor([0.0, 0.2, 1.0]).view(1, 3, 1, 1).expand(1, 3, seen, seen))
    assert f"{seen}×{seen}" in front.description


@pytest.mark.parametrize("method", METHODS)
def test_every_method_learns_from_features(method):
    settings = {"pretraining_steps": 400} if method == "feddistr" else {"rounds": 8}
    study = Study(
        methods=method, front_end="scattering", privacy="none", repeats=1, private_rows=400, settings=settings
    )
    dataset = load_dataset(study)
    assert len(dataset.splits.private) == 400
    assert measure_utility(plan_cells(study, dataset, references=False)[0], dataset).accuracy > 0.3


def test_features_are_attacked_and_reported(tmp_path):
    fields = {"methods": "fedavg", "privacy": "none", "repeats": 1, "settings": {"rounds": 2}}
    (cell,) = privfed.run(Study(front_end="scattering", attacks="analytic", **fields), tmp_path, workers=1).cells
    assert cell.attacks[0].succeeded
    assert "Inversion is scored on those features" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_bad_front_end_gets_its_cause(tmp_path):
    with pytest.raises(InputError, match="applies to images"):
        load_dataset(Study(data=write(tmp_path), label_column="outcome", front_end="scattering"))
    with pytest.raises(InputError, match="no image encoder with safetensors"):
        load(str(tmp_path))
    with pytest.raises(InputError, match="at least 8×8"):
        load("scattering", PIXELS[..., :4])
