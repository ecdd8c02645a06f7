"""Choosing the records to reconstruct, and scoring reconstructions beside guesses from public data."""

from collections import Counter
from typing import Any

import numpy as np

from attacks.inversion import psnr
from attacks.inversion.quality import matching
from privfed.data.dataset import Dataset
from privfed.data.encoding import TableEncoding
from privfed.experiment.display import displayed
from reports.results import Guess

VICTIMS = 8
_EXACT_ERROR = 1e-4  # 40 dB


def victims(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """The first of these rows from each stratum in turn, so that guessing the commonest label earns little."""
    strata = dataset.strata[rows]
    order = np.argsort(strata, kind="stable")
    place_in_stratum = np.arange(len(rows)) - np.searchsorted(strata[order], strata[order])
    return rows[order][np.argsort(place_in_stratum, kind="stable")[:VICTIMS]]


def class_means(x: np.ndarray, y: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each label, the mean of the records `x` of that class, or of all of them if it has none."""
    means = {label: (x[y == label] if (y == label).any() else x).mean(0) for label in np.unique(labels)}
    return np.stack([means[label] for label in labels])


class Judge:
    """The scorer of guesses at some `rows` of a data set, beside two guesses from public data."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, show_records: bool) -> None:
        self._dataset = dataset
        self._originals, self._labels = dataset.x[rows], dataset.y[rows]
        self._show_records = show_records
        public = dataset.x[dataset.splits.public]
        self._class_mean = self._score(class_means(public, dataset.y[dataset.splits.public], self._labels))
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
            **{key: displayed(self._dataset, x[:VICTIMS]) if self._show_records else None for key, x in shown.items()},
            "exact_share": float(np.mean(errors < _EXACT_ERROR * float((high - low).max()) ** 2)),
        }

    def labels(self, found: np.ndarray) -> dict[str, Any]:
        """The fields of a label attack's result, from [trials, batch]. Order within a batch does not count."""
        pairs = zip(found.tolist(), self._labels.reshape(found.shape).tolist(), strict=True)
        right = sum((Counter(guessed) & Counter(true)).total() for guessed, true in pairs)
        commonest = np.bincount(self._labels).max() / len(self._labels)
        return {"label_accuracy": right / found.size, "label_chance": float(commonest)}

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
