"""Fixed feature maps. Each reads one image at a time and learns nothing from the data, so it costs no privacy."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from privfed.errors import InputError
from privfed.models.building import seeded_torch

SCATTERING = "scattering"
_DEPTH, _ANGLES, _GROUPS = 2, 8, 27


@dataclass(frozen=True)
class FrontEnd:
    """`features(module, pixels)` maps [images, channels, height, width] from 0 to 1 to [images, features].

    `settings` holds whatever else decides the features, besides the description and the weights.
    """

    module: nn.Module
    features: Callable[[nn.Module, Tensor], Tensor]
    images_at_once: int
    description: str
    needs_centring: bool = False
    settings: str = ""


def front_end(name: str, shape: tuple[int, ...], side: int | None) -> FrontEnd:
    """`side` is the size at which a pretrained encoder sees the images."""
    return _scattering(shape) if name == SCATTERING else _pretrained(name, shape, side)


def _scattering(shape: tuple[int, ...]) -> FrontEnd:
    # kymatio.torch also imports the 3-D front end, which fails with SciPy 1.17.
    from kymatio.scattering2d.frontend.torch_frontend import ScatteringTorch2D

    if min(shape[1:]) < 2 ** (_DEPTH + 1):
        raise InputError(f"front_end: scattering needs images of at least 8×8 pixels, not {shape[1]}×{shape[2]}")

    def features(module: nn.Module, pixels: Tensor) -> Tensor:
        return functional.group_norm(module(pixels.contiguous()).flatten(1, 2), _GROUPS).flatten(1)

    description = f"wavelet scattering of depth {_DEPTH} with {_ANGLES} angles, normalised in {_GROUPS} groups"
    return FrontEnd(ScatteringTorch2D(J=_DEPTH, shape=shape[1:], L=_ANGLES), features, 16, description)


def _pretrained(name: str, shape: tuple[int, ...], side: int | None) -> FrontEnd:
    model, processor = _load_encoder(name)
    can_stretch = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    options = {"interpolate_pos_encoding": True} if can_stretch else {}
    sizing = {step: False for step in ("do_resize", "do_center_crop") if side and getattr(processor, step, None)}

    def processed(pixels: Tensor) -> Tensor:
        colour = pixels if pixels.shape[1] == 3 else pixels.mean(1, keepdim=True).expand(-1, 3, -1, -1)
        if side:
            colour = functional.interpolate(colour, (side, side), mode="bilinear", antialias=True)
        images = (colour * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        inputs = processor([Image.fromarray(image) for image in images], return_tensors="pt", **sizing)
        return inputs["pixel_values"].to(pixels)

    def features(module: nn.Module, pixels: Tensor) -> Tensor:
        with seeded_torch(0):  # a masked autoencoder still shuffles its patches, which shows in the last digits
            states = module(pixel_values=processed(pixels), **options).last_hidden_state
        # A pooling layer may be missing from the checkpoint, and would then be random.
        pooled = states.mean((2, 3)) if states.dim() == 4 else torch.cat([states[:, 0], states.mean(1)], 1)
        return functional.layer_norm(pooled, pooled.shape[1:])

    height, width = processed(torch.zeros(1, *shape)).shape[-2:]
    description = (
        f"the frozen encoder {name} at {height}×{width} pixels. No ε covers the data that it was pretrained on"
    )
    # Most of a feature vector is common to all images, and would use up the clip norm and the learning rate.
    return FrontEnd(model, features, 16, description, needs_centring=True, settings=processor.to_json_string())


def _load_encoder(name: str) -> tuple[nn.Module, Any]:
    """The encoder and its own image processor. Only safetensors are read, and no code from the checkpoint is run."""
    if find_spec("transformers") is None:
        raise InputError(f"front_end: {name!r} is not {SCATTERING!r}. For an encoder, run: pip install '.[encoders]'")
    from transformers import AutoImageProcessor, AutoModel
    from transformers.utils import logging

    logging.set_verbosity_error()  # it would list the classifier's weights, which are not needed
    try:
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        with seeded_torch(0):
            model, found = AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        if missing := [key for key in found["missing_keys"] if "pooler" not in key and "num_batches" not in key]:
            raise ValueError(f"it lacks {min(missing)}")
    except Exception as error:
        raise InputError(
            f"front_end: {name!r} is not {SCATTERING!r}, and no image encoder with safetensors weights "
            f"({str(error).strip().splitlines()[0][:200]}). Give its folder or its name on the model hub"
        ) from error
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0  # a masked autoencoder would see a random quarter of each image
    return getattr(model, "vision_model", model).float().eval().requires_grad_(False), processor
