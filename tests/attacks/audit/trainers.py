"""Steps and aggregations in many styles, with clip 1 and noise multiplier 1.2. Each takes its faults as options."""

import math
import os
import secrets

import numpy as np
import torch
from scipy import special, stats
from torch import nn

NOISE, BATCH = 1.2, 8


def gradients(model, x, y):
    """[records, parameters], for any model."""
    weights = {name: value.detach() for name, value in model.named_parameters()}
    if not len(x):
        return torch.zeros(0, sum(value.numel() for value in weights.values()))

    def loss(weights, x, y):
        return nn.functional.cross_entropy(torch.func.functional_call(model, weights, x[None]), y[None])

    found = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")(weights, x, y)
    return torch.cat([part.flatten(1) for part in found.values()], 1)


def dense_gradients(model, x, y):
    """The same for the dense model alone, and five times as fast."""
    if not all(isinstance(layer, nn.Linear | nn.Tanh) for layer in model):
        raise NotImplementedError("only linear layers")
    inputs, outputs = [], []
    for layer in model:
        before, x = x, layer(x)
        if isinstance(layer, nn.Linear):
            inputs.append(before.detach())
            outputs.append(x)
    errors = torch.autograd.grad(nn.functional.cross_entropy(x, y, reduction="sum"), outputs)
    parts = [part for a, e in zip(inputs, errors, strict=True) for part in ((e[:, :, None] * a[:, None]).flatten(1), e)]
    return torch.cat(parts, 1)


def clipped(rows, clip=1.0, order=2):
    norms = rows.norm(order, dim=1, keepdim=True)
    return torch.where(norms.isfinite(), rows * (clip / norms.clamp(min=clip)), 0)


def watched(size):
    return torch.randn(size)


def hidden(size):
    """From a sampler that the watcher does not know."""
    return torch.from_numpy(special.ndtri(np.random.random(size))).float()


def from_the_system(size):
    words = np.frombuffer(os.urandom(8 * size), np.uint64) >> np.uint64(12)
    return torch.from_numpy(special.ndtri((words + 0.5) / 2**52)).float()


def unseedable(size):
    generator = torch.Generator()
    generator.seed()
    return torch.special.ndtri(torch.rand(size, generator=generator, dtype=torch.float64)).float()


def step(total=None, noise=watched, after=None, optimiser=None, per_record=dense_gradients):
    """`total(rows, y, state)` is the sum, and `after(noisy, rows, state)` the update. `state["t"]` counts the steps."""

    def make(model):
        parameters, state = list(model.parameters()), {"t": 0, "model": model}
        sizes = [parameter.numel() for parameter in parameters]
        own = optimiser(parameters) if optimiser else None

        def call(x, y):
            rows = per_record(model, x, y)
            summed = total(rows, y, state) if total else clipped(rows).sum(0)
            noisy = (summed + NOISE * state.get("share", 1) * noise(len(summed))) / BATCH
            update = after(noisy, rows, state) if after else noisy
            for parameter, part in zip(parameters, update.split(sizes), strict=True):
                if own:
                    parameter.grad = part.view_as(parameter).clone()
                else:
                    parameter.data.sub_(part.view_as(parameter), alpha=0.1)
            if own:
                own.step()
            state["t"] += 1

        return call

    return make


def with_share(share):
    """The noise of step t is `share(t)` times the declared one."""

    def total(rows, y, state):
        state["share"] = share(state["t"])
        return clipped(rows).sum(0)

    return total


def carried(weight, own=1.0):
    def total(rows, y, state):
        state["kept"] = weight * state.get("kept", 0) + own * clipped(rows).sum(0)
        return state["kept"]

    return total


def used_twice(rows, y, state):
    if state["t"] % 2 == 0:
        state["kept"] = clipped(rows).sum(0)
    return state["kept"]


def clipped_to_median(rows, y, state):
    median = rows.norm(dim=1).nanmedian() if len(rows) > 2 else torch.tensor(1.0)
    state["share"] = float(median.nan_to_num(1).clamp(max=1))
    return clipped(rows, state["share"]).sum(0)


def adam(noisy, rows, state, second=None):
    state["m"] = 0.9 * state.get("m", 0) + 0.1 * noisy
    state["v"] = 0.99 * state.get("v", 0) + 0.01 * (noisy if second is None else second) ** 2
    return state["m"] / (state["v"].sqrt() + 1e-3)


def top_tenth(noisy, rows, state, by=None):
    kept = (noisy if by is None else by).abs().topk(len(noisy) // 10).indices
    return torch.zeros_like(noisy).scatter(0, kept, noisy[kept])


def jittered(model, x, y):
    return dense_gradients(model, x + 0.3 * torch.randn_like(x), y)


def rounded_at_random(noisy, rows, state):
    return (noisy * 64 + torch.rand_like(noisy)).floor() / 64


def unclipped(*layers):
    """The parameters of these layers are left out of the norm."""

    def total(rows, y, state):
        kinds = [(type(layer), p.numel()) for layer in state["model"].modules() for p in layer.parameters(False)]
        counted = torch.cat([torch.full((size,), float(kind not in layers)) for kind, size in kinds])
        norms = (rows * counted).norm(dim=1, keepdim=True)
        return torch.where(norms.isfinite(), rows / norms.clamp(min=1), 0).sum(0)

    return total


def norms_by_position(model):
    """Ghost clipping that adds up the squared norms of a sequence's positions, and so leaves out the cross terms."""

    def per_record(model, x, y):
        rows = gradients(model, x, y)
        return rows, 8 if any(
            isinstance(layer, nn.Unflatten) and len(layer.unflattened_size) == 2 for layer in model
        ) else 1

    def total(found, y, state):
        return clipped(found[0], math.sqrt(found[1])).sum(0)

    return step(total, per_record=per_record)(model)


def noise_first(model):
    """The accumulator starts from the noise."""
    parameters = list(model.parameters())

    def call(x, y):
        total = NOISE * torch.randn(2788)
        for row in clipped(dense_gradients(model, x, y)).flip(0):
            total += row
        nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(parameters) - 0.1 * total / BATCH, parameters)

    return call


def by_workers(share=1.0, combine=sum):
    """Each of four workers adds a share of the noise, and the sign of what they `combine` to is the update."""

    def make(model):
        parameters = list(model.parameters())

        def call(x, y):
            rows = clipped(dense_gradients(model, x, y))
            total = combine([rows[rank::4].sum(0) + share * NOISE / 2 * torch.randn(2788) for rank in range(4)])
            nn.utils.vector_to_parameters(nn.utils.parameters_to_vector(parameters) - 0.01 * total.sign(), parameters)

        return call

    return make


def empty_batch(handle):
    def make(model):
        inner = step()(model)
        return lambda x, y: inner(x, y) if len(x) else handle(model)

    return make


def only_noise(share):
    def handle(model):
        for parameter in model.parameters():
            parameter.data -= 0.1 * share * NOISE * torch.randn_like(parameter) / BATCH

    return handle


def rows_of(updates, clip=1.0):
    rows = np.array([np.concatenate([array.ravel() for array in update]) for update in updates], dtype=np.float64)
    return clipped(torch.from_numpy(rows), clip).numpy()


def aggregate(combine):
    """`combine(rows, sizes)` gets the clipped updates, and returns one vector."""

    def function(updates, sizes):
        ends = np.cumsum([array.size for array in updates[0]])[:-1]
        parts = np.split(combine(rows_of(updates), np.array(sizes)), ends)
        return [part.reshape(array.shape) for part, array in zip(parts, updates[0], strict=True)]

    return function


def secret_rng():
    return np.random.default_rng(secrets.randbits(128))


def in_shares(planned=BATCH, lost=0.0):
    """Each client adds a share. With chance `lost`, the last three shares are missing."""

    def combine(rows, sizes):
        noises = [secret_rng().normal(0, NOISE / planned**0.5, rows.shape[1]) for _ in rows]
        kept = len(rows) - 3 * (np.random.random() < lost)
        return sum(row + noise for row, noise in zip(rows[:kept], noises, strict=False))

    return combine


def by_scipy(share=1.0):
    return lambda rows, sizes: rows.sum(0) + stats.norm.rvs(0, share * NOISE, rows.shape[1])


def scaled_by_median(rows, sizes, state):
    return np.random.normal(rows.sum(0), NOISE * np.median(np.linalg.norm(rows, axis=1)).round(2))


def scaled_by_last_median(rows, sizes, state):
    scale, state["median"] = state.get("median", 1), np.median(np.linalg.norm(rows, axis=1)).round(2)
    return np.random.normal(rows.sum(0), NOISE * (2 - scale))


def quantised(levels):
    """Rounding at random keeps an update's mean, and lengthens it."""
    return lambda rows, sizes, state: np.random.normal(
        np.floor(rows * levels + np.random.random(rows.shape)).sum(0) / levels, NOISE
    )
