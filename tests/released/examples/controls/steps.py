"""Private steps with one fault each, and their correct twins, for `privfed audit --step`.

They declare clip 4, noise multiplier 1.1 and an expected batch of 32.
"""

import itertools
import math

import torch
from torch import nn

CLIP, NOISE, BATCH, LEARNING_RATE = 4.0, 1.1, 32, 0.1


def record_gradients(model, x, y):
    """For each linear layer, one row for each record: the gradient of its weight, then of its bias."""
    inputs, outputs = [], []
    for layer in model:
        before, x = x, layer(x)
        if isinstance(layer, nn.Linear):
            inputs.append(before.detach())
            outputs.append(x)
    errors = torch.autograd.grad(nn.functional.cross_entropy(x, y, reduction="sum"), outputs)
    return [torch.cat([(e[:, :, None] * a[:, None]).flatten(1), e], 1) for a, e in zip(inputs, errors, strict=True)]


def clipped(rows, clip=CLIP):
    norms = rows.norm(dim=1, keepdim=True)
    return torch.where(norms.isfinite(), rows * (clip / norms.clamp(min=clip)), 0)


def clipped_sum(layers):
    return clipped(torch.cat(layers, 1)).sum(0)


def gaussian(like, deviation=NOISE * CLIP):
    return deviation * torch.randn_like(like)


def factory(total=clipped_sum, noise=gaussian, divisor=lambda size: BATCH):
    """DP-SGD from three parts, any of which a fault may replace."""

    def make(model):
        parameters = list(model.parameters())
        sizes = [parameter.numel() for parameter in parameters]

        def step(x, y):
            gradient = total(record_gradients(model, x, y))
            gradient = (gradient + noise(gradient)) / divisor(len(x))
            for parameter, part in zip(parameters, gradient.split(sizes), strict=True):
                parameter.data.sub_(part.view_as(parameter), alpha=LEARNING_RATE)

        return step

    return make


sound = factory()

noise_divided_twice = factory(noise=lambda like: gaussian(like) / BATCH)
noise_divided_once = factory(lambda layers: clipped_sum(layers) / BATCH, lambda g: gaussian(g) / BATCH, lambda _: 1)

noise_without_clip_norm = factory(noise=lambda like: gaussian(like, NOISE))
noise_in_clip_norms = factory(lambda layers: clipped_sum(layers) / CLIP, lambda like: gaussian(like, NOISE))


def unseedable(share):
    """Noise from the operating system's entropy, which no audit can replay."""

    def noise(like):
        generator = torch.Generator()
        generator.seed()
        return share * NOISE * CLIP * torch.randn(like.shape, generator=generator)

    return factory(noise=noise)


noise_short, noise_in_full = unseedable(0.9), unseedable(1.0)


def noise_reused(model):
    once = gaussian(nn.utils.parameters_to_vector(model.parameters()))
    return factory(noise=lambda _: once)(model)


def noise_from_own_generator(model):
    generator = torch.Generator().manual_seed(int(torch.randint(2**31, ())))
    return factory(noise=lambda like: NOISE * CLIP * torch.randn(like.shape, generator=generator))(model)


clip_after_averaging = factory(lambda layers: BATCH * clipped(torch.cat(layers, 1).sum(0, keepdim=True) / BATCH)[0])


def clip_by_layer(clip):
    return factory(lambda layers: torch.cat([clipped(rows, clip).sum(0) for rows in layers]))


each_layer_gets_the_clip, layers_share_the_clip = clip_by_layer(CLIP), clip_by_layer(CLIP / math.sqrt(4))

realised_divisor = factory(divisor=lambda size: max(1, size))


def noise_skipped_once(model):
    steps = itertools.count(1)
    return factory(noise=lambda like: gaussian(like) * (next(steps) % 10_000 != 0))(model)


too_much_noise = factory(noise=lambda like: 2 * gaussian(like))


def empty_batch_skipped(model):
    step = sound(model)
    return lambda x, y: step(x, y) if len(x) else None
