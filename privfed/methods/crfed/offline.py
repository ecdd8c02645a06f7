"""The model encoder and the distribution decoder, trained on the labelled public split alone."""

import hashlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from privfed.engine.holdings import Records
from privfed.methods.crfed.indicator import confidence, indicator
from privfed.methods.parts.small_networks import SmallNetwork, normal
from privfed.models.networks.network import Network

CODE = 8
_SIMULATIONS, _CLIENTS, _ROUNDS, _STEPS, _BATCH, _MOST_KEPT = 4, 5, 15, 3, 16, 8
_trained: dict[bytes, "Offline"] = {}


def fingerprints(network: Network, weights: Tensor, public: Records, classes: int) -> Tensor:
    """Row c is the mean softmax on public records of class c, [models, classes, classes]."""
    belongs = functional.one_hot(public.y, classes).T.to(weights.dtype)
    softmax = network.logits(weights, public.x.expand(len(weights), *public.x.shape)).softmax(2).nan_to_num(0)
    return belongs / belongs.sum(1, keepdim=True).clamp(min=1) @ softmax


def target_distributions(fingerprint: Tensor, indicators: Tensor) -> Tensor:
    """P(c) ∝ exp(2·sigmoid(−Ī)·(1 − F[c, c])): confused classes, and more so for clients that are coping."""
    return (2 * torch.sigmoid(-indicators)[..., None] * (1 - fingerprint.diagonal(dim1=-2, dim2=-1))).softmax(-1)


@dataclass(frozen=True)
class Offline:
    """The trained encoder and decoder, with what standardises and rotates a code."""

    encoder: SmallNetwork
    centre: Tensor
    scale: Tensor
    rotation: Tensor
    decoder: SmallNetwork

    def code(self, fingerprint: Tensor) -> Tensor:
        """The meta-model m, [models, CODE]."""
        return (self.encoder(fingerprint.flatten(1)[None])[0] - self.centre) / self.scale

    def joined(self, codes: Tensor, indicators: Tensor) -> Tensor:
        """[R·m, Ī], for codes [models, CODE] and indicators [models, clients]."""
        return torch.cat(
            [(codes @ self.rotation)[:, None].expand(-1, indicators.shape[1], -1), indicators[..., None]], 2
        )


def offline_stage(network: Network, public: Records, classes: int, recipe: tuple[float, float, float, int]) -> Offline:
    """`recipe` is the learning rate, τ, λ and the number of Adam steps. Shadows of one cell share the result."""
    parts = (network.initial_weights, public.x, public.y)
    key = hashlib.sha256(
        repr((recipe, public.x.device)).encode() + b"".join(part.cpu().numpy().tobytes() for part in parts)
    ).digest()
    if key not in _trained:
        if len(_trained) >= _MOST_KEPT:
            del _trained[next(iter(_trained))]
        _trained[key] = _train(network, public, classes, *recipe)
    return _trained[key]


def _train(
    network: Network, public: Records, classes: int, rate: float, threshold: float, regulariser: float, steps: int
) -> Offline:
    generator = np.random.default_rng(0)
    prints, indicators = _simulate(network, public, classes, rate, threshold, regulariser, generator)
    flat = prints.flatten(1)[None]
    encoder, mirror = SmallNetwork((classes**2, 32, CODE)), SmallNetwork((CODE, 32, classes**2))
    for _ in range(steps):
        encoder.step(flat, lambda codes: (mirror(codes) - flat).square().mean())
        mirror.step(encoder(flat), lambda rebuilt: (rebuilt - flat).square().mean())
    codes, rotation = encoder(flat)[0], torch.linalg.qr(normal(generator, CODE, CODE))[0]
    found = Offline(encoder, codes.mean(0), codes.std(0) + 1e-6, rotation, SmallNetwork((CODE + 1, 64, classes)))
    inputs = found.joined(found.code(prints), indicators).flatten(0, 1)[None]
    targets = target_distributions(prints[:, None], indicators).flatten(0, 1)
    for _ in range(steps):
        found.decoder.step(
            inputs + 0.1 * normal(generator, *inputs.shape), lambda logits: functional.cross_entropy(logits[0], targets)
        )
    return found


def _simulate(
    network: Network,
    public: Records,
    classes: int,
    rate: float,
    threshold: float,
    regulariser: float,
    generator: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """Short FedAvg runs on pseudo-clients with Dirichlet class mixes: each round's fingerprint and clients' Ī."""
    mixes = generator.dirichlet(np.full(classes, 0.5), _SIMULATIONS * _CLIENTS)[:, public.y.cpu().numpy()] + 1e-9
    weights, prints, indicators = network.initial_weights.repeat(_SIMULATIONS, 1), [], []

    def batch() -> tuple[Tensor, Tensor]:
        rows = public.y.new_tensor(np.array([generator.choice(len(mix), _BATCH, p=mix / mix.sum()) for mix in mixes]))
        return public.x[rows], public.y[rows]

    for _ in range(_ROUNDS):
        own, (x, y) = weights.repeat_interleave(_CLIENTS, 0), batch()
        excess = network.losses(own, x, y) - threshold
        indicators.append(indicator(excess, confidence(excess, regulariser), regulariser).mean(1).view(-1, _CLIENTS))
        prints.append(fingerprints(network, weights, public, classes))
        for _ in range(_STEPS):
            own = own - rate * network.gradient_sum(own, *batch(), own.new_full(y.shape, 1 / _BATCH))
        weights = own.view(_SIMULATIONS, _CLIENTS, -1).mean(1)
    return torch.cat(prints), torch.cat(indicators).nan_to_num(0).clamp(-2, 2)
