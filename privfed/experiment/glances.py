"""Scoring models cheaply, on fixed samples of rows, so that it can be done after many rounds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.public_rows import LEAST_HOLDERS
from privfed.data.splits import first_rows
from privfed.engine.progress import Work
from privfed.experiment.cells import PlannedCell
from privfed.experiment.scoring import MOST_MODELS, own_test_rows, rows_held
from privfed.models.building import seeded_torch
from privfed.models.networks.network import Network

_MOST_PERSONAL_MODELS = 32
_LEAST_ROWS, _LEAST_ROWS_A_MODEL, _MOST_ROWS = 200, 10, 5000
_TEST_ROWS_TO_A_TRAINING_ROW = 3
# These take about as long as so many steps of the smallest model.
_BATCHES_A_GLANCE = _BATCHES_A_NETWORK = 0.4
_BATCHES_A_CLASS = {"balanced_accuracy": 0.06, "recall": 0.06, "auroc": 0.06, "auprc": 2.0}
_BATCHES_A_FIT = 12
_RANKINGS = ("auroc", "auprc")


class Figures(NamedTuple):
    """The headline metric, the accuracy on each client's own data, and the loss on the private rows."""

    score: float | None = None
    own_accuracy: float | None = None
    training_loss: float | None = None


class _Sizes(NamedTuple):
    """How many rows of each kind one model is given."""

    test: int
    own: int
    private: int
    public: int


@dataclass(frozen=True)
class Glances:
    """The ways to score one cell's models on the way: which of them, on how many rows, and at what cost.

    `count` is the number of models, and `architectures` that of their networks.
    """

    cell: PlannedCell
    dataset: Dataset
    count: int
    architectures: int

    @cached_property
    def is_ranked(self) -> bool:
        """Whether the metric compares one model's outputs with each other, so that models can't pool theirs."""
        return self.cell.metric in self.cell.facts.task.recalibrated_metrics

    @cached_property
    def needs_fit(self) -> bool:
        """Recalibration keeps the order of a binary model's scores, and nearly that of others."""
        return self.is_ranked and self.cell.metric not in _RANKINGS

    @cached_property
    def models(self) -> np.ndarray:
        """Those that are scored: all, or of very many some, evenly spaced, and with each architecture in turn."""
        if self.is_ranked:  # as for the final score
            return np.arange(used := min(self.count, MOST_MODELS)) * self.count // used
        if self.count <= _MOST_PERSONAL_MODELS:
            return np.arange(self.count)
        places, kinds = np.arange(_MOST_PERSONAL_MODELS), self.architectures
        spaced = places * self.count // len(places)
        return np.unique(np.minimum(spaced - spaced % kinds + places % kinds, self.count - 1))

    def within(self, rows: float) -> "Glance":
        """The largest that passes so many rows through a model, or else the smallest that says anything."""
        models, tested = len(self.models), len(self.dataset.splits.test)
        least = _LEAST_ROWS if self.is_ranked else max(_LEAST_ROWS_A_MODEL, -(-_LEAST_ROWS // models))
        most = min(tested, max(least, _MOST_ROWS // models))
        affordable = int(rows / models / sum(self._sizes(most)) * most)
        return Glance(self, self._sizes(min(most, max(least, affordable))))

    def _sizes(self, test: int) -> _Sizes:
        splits, has_own = self.dataset.splits, self.count > 1 and bool(self.dataset.classes)
        private = min(len(splits.private), -(-test // _TEST_ROWS_TO_A_TRAINING_ROW))
        return _Sizes(test, test * has_own, private, min(test, len(splits.public)) * self.needs_fit)


class Glance:
    """A score of a run's models on fixed rows. Personal models share out the test rows, each with a part of its own."""

    def __init__(self, way: Glances, sizes: _Sizes) -> None:
        self._way, self._sizes, self._task, self._models = way, sizes, way.cell.facts.task, way.models
        self._rows: np.ndarray | None = None
        self._shows_loss = False

    @cached_property
    def cost(self) -> Work:
        """Its forward passes, in rows, and its overhead, in batches of training."""
        way, models = self._way, len(self._models)
        metric = _BATCHES_A_CLASS.get(way.cell.metric, 0) * self._task.output_size + _BATCHES_A_FIT * way.needs_fit
        batches = _BATCHES_A_GLANCE + _BATCHES_A_NETWORK * way.architectures + metric * (models if way.is_ranked else 1)
        return Work(batches, models * sum(self._sizes))

    @cached_property
    def test_rows(self) -> int:
        """How many different ones it reads."""
        return min(len(self._way.dataset.splits.test), self._sizes.test * len(self._models))

    @cached_property
    def is_exact(self) -> bool:
        """Whether its score is made as the final one is."""
        way = self._way
        is_same = way.cell.facts.task.output_size == 2 and not way.needs_fit if way.is_ranked else way.count == 1
        return is_same and self._sizes.test == len(way.dataset.splits.test)

    def at(self, weights: Tensor, networks: tuple[Network, ...]) -> Figures:
        """The figures of these models, [models, size]. There are none for outputs that are not finite."""
        if self._rows is None:
            self._rows = self._drawn_rows()
        with seeded_torch(0):  # a user's model may draw even in evaluation mode, and must not move the run's stream
            outputs = self._outputs(weights, networks, self._rows)
        if not np.isfinite(outputs).all():
            return Figures()
        y, bounds = self._way.dataset.y[self._rows], pairwise(accumulate(self._sizes, initial=0))
        test, own, private, public = ((outputs[:, start:end], y[:, start:end]) for start, end in bounds)
        loss = float(self._task.losses(*map(torch.from_numpy, private)).mean()) if self._shows_loss else None
        own_accuracy = float((own[0].argmax(2) == own[1]).mean()) if self._sizes.own else None
        return Figures(self._score(test, public), own_accuracy, loss)

    def _score(self, test: tuple[np.ndarray, np.ndarray], public: tuple[np.ndarray, np.ndarray]) -> float | None:
        way, (outputs, y) = self._way, test
        if not way.is_ranked:
            outputs, y = outputs.reshape(1, y.size, -1), y.reshape(1, -1)
        elif way.needs_fit:
            fits = map(self._task.recalibration, *public)
            outputs = np.stack([fit(own) for own, fit in zip(outputs, fits, strict=True)])
        found = [value for own in zip(outputs, y, strict=True) if (value := self._value(*own)) is not None]
        return float(np.mean(found)) if found else None

    def _value(self, outputs: np.ndarray, y: np.ndarray) -> float | None:
        if self._way.cell.metric == "auroc":
            return _mean_auroc(outputs, y)
        estimate = self._task.estimate(self._way.cell.metric, outputs, y)
        return None if estimate is None else estimate.value

    def _outputs(self, weights: Tensor, networks: tuple[Network, ...], rows: np.ndarray) -> np.ndarray:
        outputs = np.empty((*rows.shape, self._task.output_size))
        for network, places in self._blocks(networks, rows.shape[1]):
            own = weights[:, : network.size]
            own = own if len(own) == 1 else own[torch.from_numpy(self._models[places]).to(own.device)]
            for start in range(0, rows.shape[1], network.limits.units):
                part = slice(start, start + network.limits.units)
                x = torch.from_numpy(self._way.dataset.x[rows[places, part]]).to(own.device)
                outputs[places, part] = network.logits(own, x).detach().cpu().numpy()
        return outputs

    def _blocks(self, networks: tuple[Network, ...], rows: int) -> Iterator[tuple[Network, np.ndarray]]:
        for index, network in enumerate(networks):
            places = np.flatnonzero(self._models % len(networks) == index)
            lanes = max(1, min(network.limits.lanes, network.limits.units // rows))
            yield from ((network, places[start : start + lanes]) for start in range(0, len(places), lanes))

    def _drawn_rows(self) -> np.ndarray:
        """[models, rows], of each kind in turn. No seed changes their order, so all of a study's cells share it."""
        (cell, dataset), sizes, models = (self._way.cell, self._way.dataset), self._sizes, len(self._models)
        splits, generator = dataset.splits, Streams.from_seed(0).public("curves")
        test = _evenly_mixed(splits.test, dataset.strata, generator)
        windows = np.arange(models * sizes.test).reshape(models, -1) % len(test)
        order = generator.permutation(len(splits.private))
        private = splits.private[order]
        if self._way.count == 1:
            trained = private[None, : sizes.private]
        else:
            owners = cell.partition.owners[order]
            trained = np.stack([np.resize(private[owners == model], sizes.private) for model in self._models])
        # A mean over a few persons would be close to a value of one.
        read = np.unique(trained)
        persons = first_rows(None if dataset.persons is None else dataset.persons[read], len(read))
        self._shows_loss = len(np.unique(persons)) >= LEAST_HOLDERS
        public = _evenly_mixed(splits.public, dataset.strata, generator)[: sizes.public] if sizes.public else test[:0]
        return np.concatenate([test[windows], self._own_rows(test), trained, np.tile(public, (models, 1))], 1)

    def _own_rows(self, test: np.ndarray) -> np.ndarray:
        """For each model, rows of its client's own, or else of all test rows in its client's mix of classes."""
        cell, dataset, count = self._way.cell, self._way.dataset, self._sizes.own
        found = np.empty((len(self._models), count), np.int64)
        if not count:
            return found
        held, own, marks = rows_held(cell, dataset), own_test_rows(cell, dataset), (np.arange(count) + 0.5) / count
        test = test[np.argsort(dataset.y[test], kind="stable")]
        y = dataset.y[test]
        for place, client in enumerate(self._models):
            if len(own[client]):
                found[place] = dataset.splits.test[own[client][(marks * len(own[client])).astype(int)]]
                continue
            mix = held[client, y] / np.bincount(y)[y]
            ends = np.cumsum(mix if mix.any() else np.ones(len(y)))
            # Each model starts elsewhere, or clients of one mix would all get the same rows.
            found[place] = test[np.searchsorted(ends, (marks + (place / len(found) - 0.5) / count) * ends[-1], "right")]
        return found


def _mean_auroc(logits: np.ndarray, y: np.ndarray) -> float | None:
    """That of each class against the rest. The task's takes many times as long, for the sake of its standard error."""
    scores, labels, areas = special.log_softmax(logits, axis=1), np.unique(y), []
    for label in labels if len(labels) > 1 else ():
        others, own = np.sort(scores[y != label, label]), np.sort(scores[y == label, label])
        beaten = others.searchsorted(own, "left") + others.searchsorted(own, "right")
        areas.append(beaten.mean() / (2 * len(others)))
    return float(np.mean(areas)) if areas else None


def _evenly_mixed(rows: np.ndarray, strata: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The rows in a random order in which every stretch has about each stratum's share."""
    rows = generator.permutation(rows)
    rows = rows[np.argsort(strata[rows], kind="stable")]
    own = strata[rows]
    ranks = np.arange(len(rows)) - np.searchsorted(own, own)
    return rows[np.argsort((ranks + 0.5) / np.bincount(own)[own], kind="stable")]
