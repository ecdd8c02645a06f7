"""A Stable Diffusion checkpoint as the backbone, through diffusers. It has not been run on real weights."""

import math
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from privfed.devices import current_device
from privfed.errors import InputError
from privfed.models.backbone import Backbone

_PROMPT = "photo of object"


@lru_cache(maxsize=1)
def load_checkpoint(name: str) -> tuple[Any, Any, Any, Any, Any]:
    """The autoencoder, UNet, text encoder, tokenizer and scheduler. Only safetensors are read: the rest is pickle."""
    if not (find_spec("diffusers") and find_spec("transformers")):
        raise InputError("backbone: a checkpoint needs two more packages. Run: pip install diffusers transformers")
    from diffusers import AutoencoderKL, DDIMScheduler, UNet2DConditionModel
    from transformers import CLIPTextModel, CLIPTokenizer

    try:
        scheduler = DDIMScheduler.from_pretrained(name, subfolder="scheduler")
        parts = ((AutoencoderKL, "vae"), (UNet2DConditionModel, "unet"), (CLIPTextModel, "text_encoder"))
        vae, unet, text = (
            kind.from_pretrained(name, subfolder=part, use_safetensors=True).float().eval().requires_grad_(False)
            for kind, part in parts
        )
        return vae, unet, text, CLIPTokenizer.from_pretrained(name, subfolder="tokenizer"), scheduler
    except Exception as error:
        raise InputError(
            f"backbone: {name!r} is not 'tiny', and is no Stable Diffusion checkpoint with safetensors "
            f"weights ({str(error).splitlines()[0][:200]}). Give its folder or its name on the model hub"
        ) from error


class StableDiffusionBackbone(Backbone):
    """A prompt replaces the input embedding of the last word of "photo of object", ahead of the frozen text encoder."""

    rows_at_once = 12
    latent_reach = math.inf  # its pipeline turns the scheduler's clipping off

    def __init__(self, name: str, public: Tensor, resolution: int | None) -> None:
        self._vae, self._unet, self._text, tokenizer, scheduler = load_checkpoint(name)
        self._device = device.name if (device := current_device()) else "cpu"
        for part in (self._vae, self._unet, self._text):
            part.to(self._device)
        self._shape, self._dtype, (self._low, self._high) = public.shape[1:], public.dtype, map(float, public.aminmax())
        shrinking = 2 ** (len(self._vae.config.block_out_channels) - 1)
        side = max(1, resolution // shrinking) if resolution else self._unet.config.sample_size
        self._resolution, self._latent_shape = side * shrinking, (self._vae.config.latent_channels, side, side)
        self.latent_size, self.kept = torch.Size(self._latent_shape).numel(), scheduler.alphas_cumprod.to(public)
        self._predicts = scheduler.config.prediction_type
        length = self._text.config.max_position_embeddings
        self._tokens = tokenizer(_PROMPT, padding="max_length", max_length=length, return_tensors="pt").input_ids
        self._no_words = tokenizer("", padding="max_length", max_length=length, return_tensors="pt").input_ids
        self._place = len(tokenizer(_PROMPT).input_ids) - 2
        table = self._text.get_input_embeddings().weight.to(public.device)
        self.start = table[self._tokens[0, self._place]].to(public)
        self.prompt_norm = float((table - self.start).norm(dim=1).quantile(0.9))
        self.merge_distance = float(torch.pdist(table[:: max(1, len(table) // 1000)]).quantile(0.1))

    def encode(self, x: Tensor) -> Tensor:
        """The autoencoder's scaled mean latents, after resizing to its three channels from −1 to 1."""
        pixels = 2 * (x.float() - self._low) / (self._high - self._low or 1) - 1
        pixels = pixels if pixels.shape[1] == 3 else pixels.mean(1, keepdim=True).expand(-1, 3, -1, -1)
        pixels = functional.interpolate(pixels, self._resolution, mode="bilinear", antialias=True)
        latents = self._vae.encode(pixels.to(self._device)).latent_dist.mean.to(x.device)
        return (latents * self._vae.config.scaling_factor).flatten(1).to(self._dtype)

    def decode(self, latents: Tensor) -> Tensor:
        """Images in the study's own shape and range."""
        pixels = self._vae.decode(self._shaped(latents) / self._vae.config.scaling_factor).sample.to(latents.device)
        pixels = functional.interpolate(pixels.clamp(-1, 1), self._shape[1:], mode="bilinear", antialias=True)
        pixels = pixels if self._shape[0] == 3 else pixels.mean(1, keepdim=True).expand(-1, self._shape[0], -1, -1)
        return ((pixels + 1) / 2 * (self._high - self._low) + self._low).to(self._dtype)

    def predict_noise(self, noisy: Tensor, times: Tensor, prompts: Tensor) -> Tensor:
        """The UNet's guess at the noise, with each prompt in the last word's place."""
        is_prompt = (torch.arange(self._tokens.shape[1]) == self._place)[:, None].to(self._device)
        hook = self._text.get_input_embeddings().register_forward_hook(
            lambda _layer, _inputs, words: torch.where(is_prompt, prompts.float()[:, None].to(self._device), words)
        )
        try:
            states = self._text(self._tokens.expand(len(prompts), -1).to(self._device))[0]
        finally:
            hook.remove()
        return self._noise_given(noisy, times, states)

    def predict_unguided_noise(self, noisy: Tensor, times: Tensor) -> Tensor:
        """That for the empty prompt, which the checkpoint was trained on for this purpose."""
        states = self._text(self._no_words.to(self._device))[0]
        return self._noise_given(noisy, times, states.expand(len(noisy), -1, -1))

    def _noise_given(self, noisy: Tensor, times: Tensor, states: Tensor) -> Tensor:
        output = (
            self._unet(self._shaped(noisy), times.to(self._device), states)
            .sample.flatten(1)
            .to(noisy.device, self._dtype)
        )
        kept = self.kept[times, None]
        if self._predicts == "v_prediction":
            return kept.sqrt() * output + (1 - kept).sqrt() * noisy
        return (noisy - kept.sqrt() * output) / (1 - kept).sqrt() if self._predicts == "sample" else output

    def _shaped(self, latents: Tensor) -> Tensor:
        return latents.float().view(-1, *self._latent_shape).to(self._device)
