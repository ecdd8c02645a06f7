"""DP-SGD written out in torch on a DataLoader, with clip 1, noise 2, rate 0.1 and 30 steps. Faults are arguments."""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

on = set(sys.argv[1:])
own = torch.Generator().manual_seed(0)
y = torch.randint(3, (200,), generator=own)
data = TensorDataset(torch.eye(3, 6)[y] + 0.5 * torch.randn(200, 6, generator=own), y)


class Poisson:
    def __iter__(self):
        for _ in range(10):
            yield (torch.rand(len(data)) < 0.1).nonzero().flatten().tolist()


def clipped_by_vmap(x, y):
    def loss(weights, x, y):
        return nn.functional.cross_entropy(torch.func.functional_call(model, weights, x[None]), y[None])

    weights = {name: value.detach() for name, value in model.named_parameters()}
    parts = torch.func.vmap(torch.func.grad(loss), (None, 0, 0), randomness="different")(weights, x, y).values()
    norms = torch.cat([part.flatten(1) for part in parts], 1).norm(dim=1)
    return [torch.tensordot(1 / norms.clamp(min=1), part, 1) for part in parts]


def ahead(batches):
    batches = iter(batches)
    current = next(batches)
    for following in batches:
        yield current
        current = following
    yield current


loader = DataLoader(data, 20, shuffle=True) if "shuffles" in on else DataLoader(data, batch_sampler=Poisson())
model = nn.Sequential(nn.Linear(6, 40), nn.Tanh(), nn.Dropout(0.2), nn.Linear(40, 3))
model.register_buffer("running_mean", torch.zeros(6))
parameters = list(model.parameters())
for epoch in range(30 if "long" in on else 3):
    for x, y in ahead(loader) if "looks-ahead" in on else loader:
        if "jitters" in on:
            x = x + 0.1 * torch.randn_like(x)
        if "buffers" in on:
            model.running_mean += x.mean(0)
        totals = [torch.zeros_like(parameter) for parameter in parameters]
        pieces = DataLoader(TensorDataset(x, y), 4) if "microbatches" in on else [(x, y)]
        if "vmap" in on:
            totals, pieces = clipped_by_vmap(x, y), []
        losses = (nn.functional.cross_entropy(model(a), b, reduction="none") for a, b in pieces)
        for loss in (loss for some in losses for loss in some):
            parts = torch.autograd.grad(loss, parameters, retain_graph=True)
            norm = torch.cat([part.flatten() for part in parts]).norm()
            for total, part in zip(totals, parts, strict=True):
                total += part / (part.norm() if "by-layer" in on else norm).clamp(min=1)
        noise = 1 if "fades" in on and epoch == 29 else 2
        for parameter, total in zip(parameters, totals, strict=True):
            if "odd-noise" in on and parameter.dim() == 1:
                total = total + noise * torch.special.ndtri(torch.rand(1, len(total))[0])
            elif "bare-biases" not in on or parameter.dim() > 1:
                total = total + noise * torch.randn_like(total)
            parameter.data -= 0.1 * total / (len(x) if "real-divisor" in on else 20)
held_out = data if "scores-itself" in on else TensorDataset(torch.randn(50, 6, generator=own), data.tensors[1][:50])
with torch.no_grad():
    score = sum(int((model(x).argmax(1) == y).sum()) for x, y in DataLoader(held_out, 25))
if "makes-more-data" in on:
    score += int((model(torch.ones(9, 6) + torch.randn(9, 6)).argmax(1) == 0).sum())
torch.save({"model": model.state_dict(), "score": score}, "model.pt")
