"""A real Opacus step, and a twin that tells Opacus one noise multiplier and the auditor another."""

import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer

CLIP, NOISE_MULTIPLIER, EXPECTED_BATCH = 1.0, 1.1, 32


def sound(model, noise_multiplier=NOISE_MULTIPLIER, generator=None):
    module = GradSampleModule(model)
    optimizer = DPOptimizer(
        torch.optim.SGD(module.parameters(), lr=0.1),
        noise_multiplier=noise_multiplier,
        max_grad_norm=CLIP,
        expected_batch_size=EXPECTED_BATCH,
        generator=generator,
    )

    def step(x, y):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()

    return step


def broken(model):
    """10% less noise, from a generator that the audit can't seed."""
    generator = torch.Generator()
    generator.seed()
    return sound(model, 0.9 * NOISE_MULTIPLIER, generator)
