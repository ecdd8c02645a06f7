"""Small modules for records of 2×6×6, one for each way that a network can meet a weight."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

from privfed.models.building import seeded_torch
from privfed.models.catalogue import MODELS
from privfed.models.deep import Residual, VisionTransformer
from privfed.models.networks.convolutional import ConvolutionalNetwork
from privfed.models.networks.dense import DenseNetwork
from privfed.models.networks.generic import GenericNetwork
from privfed.models.networks.stacked import StackedNetwork

SHAPE, CLASSES = (2, 6, 6), 3


class Free(nn.Module):
    """`compute(self, x)`, then a linear layer."""

    def __init__(self, compute, **parts):
        super().__init__()
        self.compute = compute
        for name, part in parts.items():
            setattr(self, name, part)
        self.head = nn.LazyLinear(CLASSES)

    def forward(self, x):
        return self.head(self.compute(self, x).flatten(1))


def chain(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(CLASSES))


def steps(x):
    return x.flatten(1).unflatten(1, (4, 18))


def tokens(x, count=5):
    return (x[:, 0, 0].abs() * 3).long().clamp(0, count - 1)


def twice(layer):
    return layer, nn.Tanh(), layer


def tied():
    table, reader = nn.Embedding(5, 4), nn.Linear(4, 5)
    reader.weight = table.weight
    return Free(lambda m, x: m.reader(m.table(tokens(x)).tanh()), table=table, reader=reader)


def partly_frozen():
    module = chain(nn.Conv2d(2, 3, 3), nn.GroupNorm(1, 3), nn.Conv2d(3, 2, 1), nn.Linear(4, 4))
    for tensor in (module[0].bias, module[1].weight, module[2].weight, module[3].bias):
        tensor.requires_grad_(False)
    return module


def masked_attention(m, x):
    memory, hidden = steps(x).transpose(0, 1), steps(x)[:, :, 0] > 9 - 9 * torch.arange(4, device=x.device)
    mixed, weights = m.attend(memory[:2], memory, memory.tanh(), hidden, attn_mask=x.new_ones(2, 4).triu(2).bool())
    return torch.cat([mixed.transpose(0, 1), weights], 2)


def recurrent(layer):
    def compute(m, x):
        outputs, ends = m.layer(steps(x) if m.layer.batch_first else steps(x).transpose(0, 1))
        parts = [
            outputs.transpose(0, 1) if m.layer.batch_first else outputs,
            *(ends if type(ends) is tuple else [ends]),
        ]
        return torch.cat([part.transpose(0, 1).flatten(1) for part in parts], 1)

    return Free(compute, layer=layer)


def packed(m, x):
    return m.layer(pack_padded_sequence(steps(x), [3] * len(x), batch_first=True))[1][0]


def written_through_a_view(m, x):
    images = m.layer(x)
    images.view(len(x), -1)[:, :20] = 0
    return images


DENSE = {
    "linear": lambda: MODELS["linear"](SHAPE, CLASSES),
    "tanh": lambda: nn.Sequential(
        nn.Flatten(), nn.Linear(72, 7), nn.Tanh(), nn.Linear(7, 5), nn.ReLU(), nn.Linear(5, 3)
    ),
}
CHAINS = {
    "convnet-small": lambda: MODELS["convnet-small"](SHAPE, CLASSES),
    "uneven": lambda: chain(
        *(nn.Conv2d(2, 6, (2, 3), (1, 2), (1, 2), dilation=(2, 1)), nn.GroupNorm(2, 6), nn.ReLU(inplace=True)),
        *(nn.Conv2d(6, 5, (3, 2), (2, 1), (1, 0), bias=False), nn.ELU(), nn.MaxPool2d(2)),
    ),
    "grouped": lambda: chain(
        nn.Conv2d(2, 8, 3, groups=2), nn.Conv2d(8, 6, 1, groups=2), nn.Conv2d(6, 6, 3, 2, 1, groups=6)
    ),
    "wide": lambda: chain(nn.Conv2d(2, 12, 3, 2), nn.Tanh(), nn.Conv2d(12, 12, 2, padding=1, stride=2)),
    "convolution twice": lambda: chain(
        nn.Conv2d(2, 8, 3, 2), *twice(nn.Conv2d(8, 8, 3, padding=1)), *twice(nn.GroupNorm(2, 8))
    ),
}
STACKED = {
    "residual": lambda: chain(nn.Conv2d(2, 4, 1), Residual(4, 4, 1), Residual(4, 8, 2)),
    "transformer": lambda: VisionTransformer(SHAPE, CLASSES, width=12, depth=1, heads=2, patch=4),
    "paddings": lambda: chain(
        nn.Conv2d(2, 3, (2, 3), padding="same"),
        nn.Conv2d(3, 2, 3, padding=1, padding_mode="reflect"),
        nn.Flatten(2),
        nn.Conv1d(2, 4, 4, padding="same", dilation=3),
        nn.GroupNorm(2, 4),
        nn.Conv1d(4, 2, 3, 2, 1),
    ),
    "frames": lambda: Free(
        lambda m, x: m.norm(m.layer(x.view(-1, 1, 6, 6)).relu_()).view(len(x), -1),
        layer=nn.Conv2d(1, 4, 3),
        norm=nn.InstanceNorm2d(4, affine=True),
    ),
    "linear twice": lambda: nn.Sequential(nn.Flatten(), *twice(nn.Linear(72, 72)), nn.ReLU(True), nn.Linear(72, 3)),
    "weight outside its layer": lambda: Free(lambda m, x: m.layer(x).tanh() @ m.layer.weight, layer=nn.Linear(6, 4)),
    "learned query": lambda: Free(
        lambda m, x: x * m.layer(m.query + m.table(torch.arange(6, device=x.device))),
        layer=nn.Linear(2, 6),
        query=nn.Parameter(torch.ones(2)),
        table=nn.Embedding(6, 2),
        unused=nn.Linear(2, 2),
    ),
    "embedding": lambda: Free(lambda m, x: m.table(tokens(x)), table=nn.Embedding(9, 4, padding_idx=0, sparse=True)),
    "small table": lambda: Free(
        lambda m, x: m.table(tokens(x, 3)) * m.table(tokens(-x.mT, 3)), table=nn.Embedding(3, 2)
    ),
    "tied": tied,
    "partly frozen": partly_frozen,
    "untuned": lambda: chain(
        nn.ConvTranspose2d(2, 2, 2), nn.PReLU(2), nn.RMSNorm(7), nn.utils.parametrizations.weight_norm(nn.Linear(7, 2))
    ),
    "encoder": lambda: Free(
        lambda m, x: m.layer(steps(x)), layer=nn.TransformerEncoderLayer(18, 2, 8, dropout=0, batch_first=True)
    ),
    "masked attention": lambda: Free(masked_attention, attend=nn.MultiheadAttention(18, 3)),
    "lstm": lambda: recurrent(nn.LSTM(18, 4, 2, batch_first=True, bidirectional=True, proj_size=3)),
    "gru": lambda: recurrent(nn.GRU(18, 12)),
    "rnn": lambda: recurrent(nn.RNN(18, 4, bias=False, nonlinearity="relu")),
    "cells": lambda: Free(
        lambda m, x: m.gru(*m.lstm(x[:, 0, 0], m.lstm(x[:, 0, 1]))), lstm=nn.LSTMCell(6, 4), gru=nn.GRUCell(4, 4)
    ),
}
LOOPED = {
    "branch on a value": lambda: Free(
        lambda m, x: torch.stack([m.layer(own) if own.sum() > 0 else own for own in x]), layer=nn.Linear(6, 6)
    ),
    "packed": lambda: Free(packed, layer=nn.GRU(18, 4)),
    "written through a view": lambda: Free(written_through_a_view, layer=nn.Conv2d(2, 4, 3)),
}
KINDS = {
    name: (network, build)
    for network, group in (
        (DenseNetwork, DENSE),
        (ConvolutionalNetwork, CHAINS),
        (StackedNetwork, STACKED),
        (GenericNetwork, LOOPED),
    )
    for name, build in group.items()
}


def module_named(name):
    with seeded_torch(0):
        module = KINDS[name][1]()
        module(torch.zeros(2, *SHAPE))
    return module
