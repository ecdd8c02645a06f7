"""A small backbone, pretrained on the public split without its labels, and cached by its data and recipe."""

import hashlib
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from privfed.models.backbone import Backbone
from privfed.models.building import seeded_torch
from privfed.user_cache import cache_folder, keep

_RECIPE = 1  # raise it when pretraining changes, so that no stale model is loaded
_LATENT, _HIDDEN, _TIMES, _BATCH, _KL_WEIGHT = 16, 128, 100, 128, 0.07
_MOST_NEIGHBOURS, _CAPTION_NOISE, _TARGET_NOISE, _NULL_SHARE = 20, 0.2, 0.1, 0.1


class TinyModel(nn.Module):
    """A variational MLP autoencoder, and a denoiser of two residual blocks."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(size, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, 2 * _LATENT))
        self.decoder = nn.Sequential(nn.Linear(_LATENT, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, size))
        self.inlet, self.outlet = nn.Linear(_LATENT, width), nn.Linear(width, _LATENT)
        self.time, self.prompt = nn.Embedding(_TIMES, width), nn.Linear(_LATENT, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(2)
        )
        nn.init.normal_(self.time.weight, std=0.1)
        # Found during pretraining: the latents' centre, then their scale, the prompt norm and the merge distance.
        self.centre, self.figures = nn.Buffer(torch.zeros(_LATENT)), nn.Buffer(torch.ones(3))


class TinyBackbone(Backbone):
    """A pretrained `TinyModel` as the backbone, with 100 times and a null prompt of zero."""

    latent_size, rows_at_once = _LATENT, 4096

    def __init__(self, model: TinyModel, public: Tensor) -> None:
        self.model, self._shape = model.to(public.device, public.dtype), public.shape[1:]
        self._low, self._high = public.flatten(1).aminmax(dim=0)
        self.kept, self.start = (
            (1 - torch.linspace(0.001, 0.1, _TIMES)).cumprod(0).to(public),
            public.new_zeros(_LATENT),
        )
        _, self.prompt_norm, self.merge_distance = model.figures.tolist()

    def encode(self, x: Tensor) -> Tensor:
        """The encoder's means, standardised as the public split's are."""
        return (self.model.encoder(x.flatten(1))[:, :_LATENT] - self.model.centre) / self.model.figures[0]

    def decode(self, latents: Tensor) -> Tensor:
        """Records, held within the public split's range."""
        flat = self.model.decoder(latents * self.model.figures[0] + self.model.centre)
        return flat.clamp(self._low, self._high).view(-1, *self._shape)

    def predict_noise(self, noisy: Tensor, times: Tensor, prompts: Tensor) -> Tensor:
        """The denoiser's guess, with time and prompt added at each block's input."""
        hidden, condition = self.model.inlet(noisy), self.model.time(times) + self.model.prompt(prompts)
        for block in self.model.blocks:
            hidden = hidden + block(hidden + condition)
        return self.model.outlet(hidden)


def tiny_backbone(public: Tensor, width: int, steps: int) -> TinyBackbone:
    """The public rows must be in a fixed order, or every seed would pretrain its own model."""
    records = public.float().cpu()
    key = hashlib.sha256(
        f"{_RECIPE} {width} {steps} {records.shape} {torch.__version__}".encode() + records.numpy().tobytes()
    )
    path = cache_folder() / f"backbone-{key.hexdigest()[:24]}.safetensors"
    with seeded_torch(0), torch.device("cpu"):
        model = TinyModel(records[0].numel(), width).float()
        state = _remembered(path)
        try:
            model.load_state_dict(state or safetensors.torch.load(path.read_bytes()))
        except (OSError, SafetensorError, RuntimeError):
            torch.default_generator.manual_seed(0)
            model = _pretrained(TinyModel(records[0].numel(), width).float(), records, steps)
            keep(path, safetensors.torch.save(model.state_dict()))
    state.update({name: value.clone() for name, value in model.state_dict().items()})
    return TinyBackbone(model.requires_grad_(False), public)


@lru_cache(maxsize=4)
def _remembered(path: Path) -> dict[str, Tensor]:
    """Filled by the caller. A cache folder that can't be written then costs one pretraining for each process."""
    return {}


def _pretrained(model: TinyModel, public: Tensor, steps: int) -> TinyModel:
    """With no labels, a record's caption is the mean latent of its nearest neighbours."""
    flat, backbone = public.flatten(1), TinyBackbone(model, public)

    def autoencoding(rows: Tensor) -> Tensor:
        mean, log_variance = model.encoder(flat[rows]).chunk(2, 1)
        rebuilt = model.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean))
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum() / 2
        return ((rebuilt - flat[rows]).square().sum() + _KL_WEIGHT * divergence) / len(rows)

    def denoising(rows: Tensor) -> Tensor:
        targets = latents[neighbours[rows, torch.randint(neighbours.shape[1], rows.shape)]]
        prompts = (captions[rows] + _CAPTION_NOISE * torch.randn_like(targets)) * (
            torch.rand(len(rows), 1) > _NULL_SHARE
        )
        blurred = targets + _TARGET_NOISE * torch.randn_like(targets)
        return backbone.losses(blurred, prompts, torch.randint(_TIMES, rows.shape), torch.randn_like(targets)).mean()

    _fit(model.parameters(), autoencoding, len(flat), max(1, steps // 2), 3e-3)
    with torch.no_grad():
        raw = backbone.encode(public)
        model.centre.copy_(raw.mean(0))
        model.figures[0] = (raw - model.centre).std().clamp(min=1e-6)
        latents = backbone.encode(public)
        neighbours = (
            torch.cdist(latents, latents).topk(max(1, min(_MOST_NEIGHBOURS, len(flat) // 25)), largest=False).indices
        )
        captions = latents[neighbours].mean(1)
        model.figures[1] = captions.norm(dim=1).quantile(0.9).clamp(min=1e-3)
        model.figures[2] = torch.pdist(captions[:2000]).quantile(0.1)
    _fit(model.parameters(), denoising, len(flat), steps, 2e-3)
    return model


def _fit(parameters: Iterable[Tensor], loss: Callable[[Tensor], Tensor], count: int, steps: int, rate: float) -> None:
    optimiser = torch.optim.Adam(parameters, rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss(torch.randint(count, (_BATCH,))).backward()
        optimiser.step()
        schedule.step()
