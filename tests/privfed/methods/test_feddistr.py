import json
import string

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import privfed
from accounting.streams import Streams
from privfed.data.partitions import entanglement
from privfed.engine.holdings import Holding
from privfed.engine.messages import Prompts
from privfed.experiment.cells import records_of
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility
from privfed.methods.feddistr import tiny
from privfed.methods.feddistr.alignment import aligned
from privfed.models.backbone import Backbone
from tests.privfed.federations import holding, named, one_class_each, plain_recipe, records, run, taped

BRIEF = {"pretraining_steps": 20, "inversion_steps": 2, "samples": 30, "classifier_steps": 2}


def on_digits(**settings):
    study = privfed.Study(methods="feddistr", privacy="none", repeats=1, entanglement=0, settings=settings)
    dataset = load_dataset(study)
    return plan_cells(study, dataset, references=False)[0], dataset


def backbone_of(cell, dataset):
    return tiny.tiny_backbone(
        records_of(dataset).x[dataset.splits.public],
        cell.settings["denoiser_width"],
        cell.settings["pretraining_steps"],
    )


def losses(backbone, x, prompt):
    """With the same 32 draws for every record and prompt."""
    generator, latents = torch.Generator().manual_seed(0), backbone.encode(x).repeat_interleave(32, 0)
    times, noise = torch.randint(100, (32,), generator=generator), torch.randn(32, 16, generator=generator)
    return (
        backbone.losses(latents, prompt.expand(len(latents), -1), times.repeat(len(x)), noise.repeat(len(x), 1))
        .view(-1, 32)
        .mean(1)
    )


@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_each_client_has_one_upload_and_one_broadcast_and_the_backbone_is_untouched(level):
    def state():
        return tiny.tiny_backbone(records().x[records().public], 64, 20).model.state_dict()

    before, (_, seen) = state(), run(plain_recipe("feddistr", level, denoiser_width=64, **BRIEF))
    assert {type(message.payload) for message in seen} == {Prompts}
    pairs = sorted(pair for m in seen for pair in zip(m.senders.tolist(), m.receivers.tolist(), strict=True))
    assert pairs == [(-1, 0), (-1, 1), (-1, 2), (0, -1), (1, -1), (2, -1)]
    assert all(torch.equal(value, before[name]) for name, value in state().items())


def test_a_client_of_two_classes_learns_all_ten_and_null_prompts_teach_nothing():
    found = measure_utility(*on_digits(own_samples=True))
    assert (found.personal_models, found.entanglement) == (True, 0)
    assert found.accuracy > 0.8
    assert measure_utility(*on_digits(inversion_steps=0)).accuracy < 0.2


def test_a_prompt_fits_held_out_records_of_its_own_class_best():
    cell, dataset = on_digits(clusters=1)
    data, held = records_of(dataset), Holding(dataset.splits.private, cell.partition.owners, Streams.from_seed(0))
    pool, backbone = run(cell.recipe(), data=data, held=held)[1][-1].payload.rows(0), backbone_of(cell, dataset)
    for label in range(10):
        x = data.x[dataset.splits.test[dataset.y[dataset.splits.test] == label]]
        fits = [losses(backbone, x, prompt).mean() for prompt in (*pool.vectors, backbone.start)]
        assert pool.labels[np.argmin(fits)] == label


def test_one_record_clusters_give_their_records_away():
    cell, dataset = on_digits(inversion_steps=150, draws=4, merge_distance=0)
    data, private = records_of(dataset), dataset.splits.private
    rows = np.array([private[dataset.y[private] == label][:13] for label in range(10)])
    held = Holding(rows[:, :3].ravel(), np.tile(np.arange(3), 10), Streams.from_seed(0))
    pool, backbone = run(cell.recipe(), data=data, held=held)[1][-1].payload.rows(0), backbone_of(cell, dataset)
    scores = [
        losses(backbone, data.x[own], backbone.start)
        - torch.stack([losses(backbone, data.x[own], v) for v in pool.vectors[pool.labels == label]]).amin(0)
        for label, own in enumerate(rows)
    ]
    assert roc_auc_score(np.tile(np.arange(13) < 3, 10), torch.cat(scores)) > 0.9


def test_alignment_merges_what_is_near_and_alike_in_any_order():
    first = np.array([[0.0, 0, 1, 0], [5, 5, 2, 0], [0, 0, 1, 1]])
    second = np.array([[0.4, 0, 3, 0], [9, 9, 1, 0], [5, 5, 2, 2]])
    pool, is_parallel = aligned([first, second], 1.0)
    assert np.allclose(pool, [[0.3, 0, 4, 0], [5, 5, 2, 0], [9, 9, 1, 0], [0, 0, 1, 1], [5, 5, 2, 2]])
    assert is_parallel.tolist() == [True, False, False, False, False]
    assert np.array_equal(aligned([first[::-1], second[[1, 2, 0]]], 1.0)[0], pool)
    twice, merged = aligned([first, first], 1.0)
    assert merged.all()
    assert twice[:, 2].tolist() == [2, 4, 2]


def test_sound_uploads_have_fixed_slots_and_each_record_is_clipped():
    recipe = plain_recipe("feddistr", "record", clusters=2, gradient_clip=1e-4, **BRIEF)
    for held in (one_class_each(), holding((1, 0, 90))):
        tapes, _, seen = taped(recipe, held, contributions=True)
        assert [part.shape for part in named(seen, "prompts")[0].payload.sent] == [(3, 6, 16), (3, 6)]
        assert tapes[2].entries[-1].contributions.norm(dim=1).max().item() == pytest.approx(1e-4, rel=1e-4)
    assert [
        round(stage.samples / stage.noise_multiplier**2 * recipe.plans[0].stages[0].noise_multiplier ** 2, 6)
        for stage in recipe.plans[0].stages
    ] == [1, 4]


def test_the_published_variant_is_refuted_for_its_labels_and_counts():
    found = privfed.audit(method="feddistr", variant="published", privacy="record", epsilon=8, settings=BRIEF)
    assert found.verdict == "refuted"
    assert found.checks[1].findings[0].subject == "prompts"


def test_the_cache_is_keyed_by_data_and_recipe_and_survives_damage(tmp_path, monkeypatch):
    def weights(x, steps):
        tiny._remembered.cache_clear()
        return tiny.tiny_backbone(x, 8, steps).model.outlet.weight

    monkeypatch.setenv("PRIVFED_CACHE", str(tmp_path))
    x = records(40).x
    first = weights(x, 4)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:100])
    assert torch.equal(weights(x, 4), first)
    assert not torch.equal(weights(x + 1, 4), first)
    assert not torch.equal(weights(x, 5), first)
    monkeypatch.setattr(tiny, "_pretrained", None)
    assert torch.equal(weights(x, 4), first)


@pytest.mark.parametrize("level", [0.1, 0.5, 0.9])
def test_a_partition_has_the_chosen_entanglement(level):
    study = privfed.Study(methods="local", privacy="none", repeats=1, entanglement=level)
    dataset = load_dataset(study)
    partition = plan_cells(study, dataset)[0].partition
    assert entanglement(partition, dataset.y[dataset.splits.private]) == pytest.approx(level, abs=0.03)


def checkpoint(folder, prediction_type):
    """Stable Diffusion's parts, tiny and untrained."""
    from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
    from transformers import CLIPTextConfig, CLIPTextModel

    torch.manual_seed(0)
    words = [
        "<|startoftext|>",
        "<|endoftext|>",
        *(letter + end for letter in string.ascii_lowercase for end in ("", "</w>")),
    ]
    (folder / "tokenizer").mkdir()
    (folder / "tokenizer/vocab.json").write_text(json.dumps({word: index for index, word in enumerate(words)}))
    (folder / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    text = {
        "vocab_size": len(words),
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    CLIPTextModel(CLIPTextConfig(max_position_embeddings=18, bos_token_id=0, eos_token_id=1, **text)).save_pretrained(
        folder / "text_encoder"
    )
    small = {"layers_per_block": 1, "norm_num_groups": 4}
    blocks = {"down_block_types": ("DownEncoderBlock2D",) * 2, "up_block_types": ("UpDecoderBlock2D",) * 2}
    AutoencoderKL(block_out_channels=(8, 8), scaling_factor=3.0, **blocks, **small).save_pretrained(folder / "vae")
    blocks = {"down_block_types": ("CrossAttnDownBlock2D",), "up_block_types": ("CrossAttnUpBlock2D",)}
    UNet2DConditionModel(
        4, block_out_channels=(8,), cross_attention_dim=8, attention_head_dim=2, **blocks, **small
    ).save_pretrained(folder / "unet")
    DDIMScheduler(50, prediction_type=prediction_type).save_pretrained(folder / "scheduler")
    return str(folder)


@pytest.mark.parametrize("prediction_type", ["epsilon", "v_prediction"])
def test_a_diffusers_checkpoint_serves_as_the_backbone(tmp_path, prediction_type):
    from privfed.methods.feddistr.stable_diffusion import StableDiffusionBackbone, load_checkpoint

    name, x = checkpoint(tmp_path, prediction_type), records(6).x
    backbone, (vae, unet, text, _, scheduler) = StableDiffusionBackbone(name, x, None), load_checkpoint(name)
    latents, times = backbone.encode(x), torch.arange(6) * 8
    raw = unet(latents.view(6, 4, 4, 4), times, text(backbone._tokens.expand(6, -1))[0]).sample
    scheduler.set_timesteps(50)
    scheduler.register_to_config(clip_sample=False)
    clean = scheduler.step(raw[5:], 40, latents.view(6, 4, 4, 4)[5:]).pred_original_sample.flatten()
    noise, kept = backbone.predict_noise(latents, times, backbone.start.expand(6, -1))[5], backbone.kept[40]
    assert torch.allclose((latents[5] - (1 - kept).sqrt() * noise) / kept.sqrt(), clean, atol=1e-4)
    vae.register_to_config(scaling_factor=6.0)
    assert torch.allclose(backbone.encode(x), 2 * latents, atol=1e-5)

    for level in ("none", "record"):
        outcome, seen = run(plain_recipe("feddistr", level, (6, 6), backbone=name, **BRIEF, sampling_steps=2))
        assert outcome.weights.isfinite().all()
        assert (seen[0].payload.values[0, 0, :8] - backbone.start).abs().min() > 0


def test_inversion_on_a_checkpoint_never_reuses_its_noise(tmp_path, monkeypatch):
    drawn = []

    def losses(self, latents, prompts, times, noise):
        drawn.append(noise)
        return prompts.square().sum(1)

    monkeypatch.setattr(Backbone, "losses", losses)
    settings = {**BRIEF, "inversion_steps": 20, "sampling_steps": 1, "samples": 2}
    run(plain_recipe("feddistr", "none", (12, 12), backbone=checkpoint(tmp_path, "epsilon"), **settings))
    assert len(torch.cat(drawn).unique(dim=0)) == 20 * 24


def test_the_paper_preset_says_that_its_backbone_is_not_the_papers():
    assert "Stable Diffusion" in plain_recipe("feddistr", preset="paper").algorithm.notes()[0]


def test_guided_sampling_is_that_of_the_checkpoints_own_pipeline(tmp_path):
    from diffusers import DDIMScheduler, StableDiffusionPipeline

    from privfed.methods.feddistr.stable_diffusion import StableDiffusionBackbone, load_checkpoint

    name = checkpoint(tmp_path, "epsilon")
    backbone, (vae, unet, text, tokenizer, scheduler) = (
        StableDiffusionBackbone(name, records(2).x, None),
        load_checkpoint(name),
    )
    tokenizer.model_max_length = text.config.max_position_embeddings
    scheduler = DDIMScheduler.from_config(
        scheduler.config, clip_sample=False, steps_offset=1, timestep_spacing="trailing"
    )
    pipeline = StableDiffusionPipeline(vae, text, tokenizer, unet, scheduler, None, None, requires_safety_checker=False)
    noise = 3 * torch.randn(1, 4, 4, 4, generator=torch.Generator().manual_seed(0))
    theirs = pipeline("photo of object", num_inference_steps=1, guidance_scale=10, latents=noise, output_type="latent")
    with torch.no_grad():
        ours = backbone._denoised(backbone.start[None], noise.flatten(1), 1, 10)
    assert theirs.images.abs().max() > 5
    assert torch.allclose(ours, theirs.images.flatten(1), atol=1e-3)


def test_a_folder_that_is_no_checkpoint_is_named(tmp_path):
    with pytest.raises(privfed.InputError, match="no Stable Diffusion checkpoint"):
        plain_recipe("feddistr", backbone=str(tmp_path))
