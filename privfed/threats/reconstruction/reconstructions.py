"""Choosing the records to reconstruct, and scoring reconstructions beside guesses from public data."""

from typing import Any

import numpy as np

from attacks.inversion import psnr
from attacks.inversion.quality import matching
from privfed.data.dataset import Dataset
from privfed.data.encoding import TableEncoding
from privfed.experiment.display import displayed
from reports.results import Guess

_VICTIMS = 8
_EXACT_ERROR = 1e-4  # 40 dB


def victims(dataset: Dataset) -> np.ndarray:
    """The first private records of each class in turn, so that guessing the commonest label earns little."""
    private = dataset.splits.private
    by_class = private[np.argsort(dataset.y[private], kind="stable")]
    labels = dataset.y[by_class]
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return by_class[np.argsort(place_in_class, kind="stable")[:_VICTIMS]]


def class_means(dataset: Dataset, labels: np.ndarray) -> np.ndarray:
    """For each label, the mean public record of that class, or of all classes if it has none."""
    public = dataset.splits.public
    peers = {label: public[dataset.y[public] == label] for label in np.unique(labels)}
    means = {label: dataset.x[rows if len(rows) else public].mean(0) for label, rows in peers.items()}
    return np.stack([means[label] for label in labels])


class Judge:
    def __init__(self, dataset: Dataset, rows: np.ndarray, show_records: bool) -> None:
        self._dataset = dataset
        self._originals, self._labels = dataset.x[rows], dataset.y[rows]
        self._show_records = show_records
        public = dataset.x[dataset.splits.public]
        self._class_mean = self._score(class_means(dataset, self._labels))
        distances = [np.square(public - original).reshape(len(public), -1).sum(1) for original in self._originals]
        self._nearest_public = self._score(public[np.argmin(distances, axis=1)])

    def inputs(self, found: np.ndarray) -> dict[str, Any]:
        """The fields of a reconstruction attack's result."""
        found = np.nan_to_num(found).clip(*self._dataset.encoding.bounds)
        return {
            **self._score(found).model_dump(),
            "class_mean": self._class_mean,
            "nearest_public": self._nearest_public,
            "samples": displayed(self._dataset, found) if self._show_records else None,
        }

    def batches(self, found: np.ndarray) -> dict[str, Any]:
        """The same for [trials, batch, …]. Within a batch, reconstructions are first matched to the originals."""
        found = np.nan_to_num(found).clip(*self._dataset.encoding.bounds)
        pairs = zip(self._originals.reshape(found.shape), found, strict=True)
        ordered = np.concatenate([guesses[matching(originals, guesses)] for originals, guesses in pairs])
        low, high = self._dataset.encoding.bounds
        errors = np.square(ordered - self._originals.clip(low, high)).reshape(len(ordered), -1).mean(1)
        shown = {"samples": ordered, "originals": self._originals}
        return {
            **self.inputs(ordered),
            **{key: displayed(self._dataset, x[:_VICTIMS]) if self._show_records else None for key, x in shown.items()},
            "exact_share": float(np.mean(errors < _EXACT_ERROR * float((high - low).max()) ** 2)),
        }

    def labels(self, found: np.ndarray) -> dict[str, Any]:
        """The fields of a label attack's result."""
        commonest = np.bincount(self._labels).max() / len(self._labels)
        return {"label_accuracy": float((found == self._labels).mean()), "label_chance": float(commonest)}

    def _score(self, found: np.ndarray) -> Guess:
        encoding = self._dataset.encoding
        low, high = encoding.bounds
        # Each record had its own update, so none may be matched to another's reconstruction.
        pairs = zip(self._originals[:, None], found[:, None], strict=True)
        decibels = float(np.mean([psnr(original, guess, float((high - low).max())) for original, guess in pairs]))
        if not isinstance(encoding, TableEncoding):
            return Guess(psnr=decibels)
        columns = encoding.agreement_by_column(self._originals, found)
        return Guess(psnr=decibels, columns_recovered=float(np.mean(columns)), by_column=columns)
