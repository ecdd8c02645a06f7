"""What an attacker knows before it hears any message."""

from dataclasses import dataclass
from typing import Any, Self, cast

import torch
from torch import Tensor

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.encoding import FeatureEncoding, ImageEncoding, TableEncoding
from privfed.engine.facts import PublicFacts
from privfed.engine.holdings import Records
from privfed.engine.recipe import Recipe
from privfed.methods.base import Method
from privfed.models.networks.network import Network


@dataclass(frozen=True)
class View:
    """What an attacker knows before it hears any message. Each game adds what it hands out.

    Attributes:
        method: The attacked method, with its settings.
        network: The model's architecture, initial weights and task.
        public: The public split.
        bounds: The least and the greatest value of each input.
        encoding: How raw values became inputs. For a table, it has the columns.
        streams: The run's public randomness.
        federations: How many independent runs the attack hears at once. They are numbered from 0.
    """

    method: Method
    network: Network
    public: Records
    bounds: tuple[Tensor, Tensor]
    encoding: ImageEncoding | TableEncoding | FeatureEncoding
    streams: Streams
    federations: int

    @classmethod
    def of(cls, recipe: Recipe, dataset: Dataset, federations: int, *handed_out: Any) -> Self:
        rows, (low, high) = dataset.splits.public, map(torch.from_numpy, dataset.encoding.bounds)
        x, y = torch.from_numpy(dataset.x[rows]), torch.from_numpy(dataset.y[rows])
        method, public = cast(Method, recipe.algorithm), Records(x, y, torch.arange(len(rows)).numpy())
        known = method, recipe.network, public, (low, high), dataset.encoding
        return cls(*known, recipe.streams, federations, *handed_out)

    @property
    def facts(self) -> PublicFacts:
        """What is public about the federation."""
        return self.method.facts
