import numpy as np
import pytest
import torch

from privfed.methods.parts.synthesis.augmentation import FAMILIES, Augmentation, transform


@pytest.mark.parametrize("family", FAMILIES["full"])
def test_augmentation_is_paired_and_differentiable(family):
    images, numbers = torch.randn(4, 3, 16, 16, generator=torch.Generator().manual_seed(0)), np.array([0.1, 0.8, 0.3])
    together = transform(images.requires_grad_(), family, numbers)
    assert torch.allclose(together[2:3], transform(images[2:3], family, numbers), atol=1e-6)
    assert not torch.allclose(together, images, atol=1e-3)
    assert torch.autograd.grad(together.square().sum(), images)[0].abs().sum() > 0


def test_augmentations_have_their_stated_reach():
    dot = torch.zeros(1, 1, 32, 32).index_put_(tuple(torch.tensor([i]) for i in (0, 0, 16, 16)), torch.ones(1))
    assert transform(dot, "shift", np.array([0.0, 0.999, 0]))[0, 0, 12, 20] == 1
    assert transform(torch.ones(1, 1, 32, 32), "cut-out", np.array([0.5, 0.5, 0])).mean() == 0.75
    for family, neutral in (("colour", 0.5), ("rotate", 0.5), ("scale", 5 / 11), ("mirror", 0.9)):
        assert torch.allclose(transform(dot, family, np.full(3, neutral)), dot, atol=1e-5)


def test_each_class_gets_its_own_draw():
    augment = Augmentation.draw("full", np.random.default_rng(0), groups=3)
    x, groups = torch.randn(1, 1, 1, 8, 8).expand(2, 3, 1, 8, 8), torch.tensor([[0, 1, 2], [2, 1, 0]])
    found = augment(x, groups)
    assert torch.equal(found[0], found[1].flip(0))
    assert not torch.equal(found[0, 0], found[0, 1])
