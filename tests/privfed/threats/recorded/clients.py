"""Small models, and a client that trains them with plain torch and saves its update."""

from functools import partial

import numpy as np
import torch
from torch import nn

import privfed

WIDTH, CLASSES, CANDIDATES = 24, 4, 60
SGD = partial(torch.optim.SGD, lr=0.1)


def mlp(outputs=CLASSES):
    return nn.Sequential(nn.Linear(WIDTH, 32), nn.Tanh(), nn.Linear(32, outputs))


def dropping():
    return mlp().insert(2, nn.Dropout())


def rectified():
    return nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, CLASSES))


def one_logit():
    return mlp(1)


def normed():
    return nn.Sequential(nn.Linear(WIDTH, 32), nn.BatchNorm1d(32), nn.Tanh(), nn.Linear(32, CLASSES))


def normed_channels():
    first = nn.Unflatten(1, (1, WIDTH)), nn.Conv1d(1, 6, 3, padding=1), nn.BatchNorm1d(6)
    return nn.Sequential(*first, nn.Tanh(), nn.Flatten(), nn.Linear(6 * WIDTH, CLASSES))


def tokens():
    return nn.Sequential(nn.Embedding(500, 2), nn.Flatten(), nn.Linear(2 * WIDTH, CLASSES))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRU(WIDTH // 2, 16, batch_first=True), nn.Linear(16, CLASSES)

    def forward(self, x):
        return self.head(self.cell(x.view(len(x), 2, -1))[0][:, -1])


class Logarithm(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp()

    def forward(self, x):
        return self.net(x.log())


class LowRank(nn.Module):
    """A frozen base, which the factory restores unless it is `random`, and an adapter."""

    def __init__(self, random=False):
        super().__init__()
        self.base = nn.Linear(WIDTH, CLASSES, bias=False).requires_grad_(False)
        if not random:
            self.base.weight.copy_(torch.arange(WIDTH * CLASSES).cos().view(CLASSES, WIDTH) / 8)
        self.lora_A, self.lora_B = nn.Linear(WIDTH, 8, bias=False), nn.Linear(8, CLASSES, bias=False)

    def forward(self, x):
        return self.base(x) + self.lora_B(self.lora_A(x))


def random_base():
    return LowRank(random=True)


class Client:
    """It trains on the first `records` candidates. A test may edit `before`, `after` and `candidates`."""

    def __init__(self, folder, make=mlp, records=1, optimizer=SGD, steps=1, training=True, x=None):
        torch.manual_seed(0)
        self.folder, self.model = folder, f"{__file__}:{make.__name__}"
        self.x = torch.rand(CANDIDATES, WIDTH) + 0.1 if x is None else x
        y = torch.arange(1, CANDIDATES + 1) % (2 if make is one_logit else CLASSES)
        self.candidates = {"x": self.x, "y": y, "member": np.arange(CANDIDATES) < records}
        module = make().train(training)
        self.before = {name: own.clone() for name, own in module.state_dict().items()}
        stepper = optimizer([own for own in module.parameters() if own.requires_grad])
        for _ in range(steps):
            stepper.zero_grad()
            logits = module(self.x[:records])
            if make is one_logit:
                nn.functional.binary_cross_entropy_with_logits(logits[:, 0], y[:records].float()).backward()
            else:
                nn.functional.cross_entropy(logits, y[:records]).backward()
            stepper.step()
        self.after = dict(module.state_dict())

    def noised(self, deviation):
        """With noise on every tensor of floats, buffers included."""
        for own in self.after.values():
            if own.is_floating_point():
                own += deviation * torch.randn_like(own)
        return self

    def files(self):
        paths = {name: self.folder / f"{name}.npz" for name in ("before", "after", "candidates") if getattr(self, name)}
        for name, path in paths.items():
            np.savez(path, **getattr(self, name))
        return {"model": self.model, **paths}

    def attacked(self, steps=40, **options):
        """The attacks by name, and the notes as one text."""
        (cell,) = privfed.attack(**self.files(), steps=steps, **options).cells
        return {attack.name: attack for attack in cell.attacks}, " ".join(cell.notes)


def verdict(attack):
    return "leaks" if attack.succeeded else "inconclusive" if attack.inconclusive else "resisted"
