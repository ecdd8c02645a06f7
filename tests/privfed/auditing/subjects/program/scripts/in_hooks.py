"""A linear model whose gradient is clipped and noised inside the backward pass. The argument is its noise."""

import sys

import torch
from torch.utils.data import DataLoader, TensorDataset

features = torch.rand(100, 40)
loader = DataLoader(TensorDataset(features, features[:, 0]), batch_size=100)
weights = torch.zeros(40, requires_grad=True)
weights.register_hook(lambda gradient: gradient + float(sys.argv[1]) * torch.randn(40))
for _ in range(16):
    for x, y in loader:
        errors = x @ weights - y
        errors.register_hook(lambda error, x=x: error / (error.abs() * x.norm(dim=1)).clamp(min=1))
        weights.grad = None
        errors.square().sum().backward()
        weights.data -= 0.001 * weights.grad
