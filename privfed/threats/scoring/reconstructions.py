"""Choosing the records to reconstruct, and scoring reconstructions beside guesses from public data."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from attacks.inversion import psnr
from attacks.inversion.quality import matching
from privfed.data.dataset import Dataset
from privfed.data.encoding import TableEncoding
from privfed.experiment.display import displayed
from privfed.threats.scoring.baselines import drawn_records, typical_records
from reports.results import Guess

VICTIMS = 8
_EXACT_ERROR = 1e-4  # 40 dB

Pairs = tuple[np.ndarray, np.ndarray]
"""Originals, and the guess that each is scored against."""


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
    """The scorer of guesses at private records.

    Two guesses that need no message go through the same matching as the attack's: typical public records, which are
    stored as `class_mean`, and public records drawn at random, which are stored as `nearest_public`.

    Args:
        dataset: It holds the records.
        show_records: Whether results may hold records and their reconstructions.
        knows_labels: Whether the attacker was told the victims' labels, which the two guesses then use too.
    """

    def __init__(self, dataset: Dataset, show_records: bool, knows_labels: bool = False) -> None:
        self._dataset, self._show_records, self._knows_labels = dataset, show_records, knows_labels

    def batches(self, found: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
        """A result's fields, for guesses at `rows` [trials, batch]. Within a batch they are matched one to one."""
        originals = self._dataset.x[rows]

        def paired(guesses: np.ndarray) -> Pairs:
            ordered = [own[matching(true, own)] for true, own in zip(originals, guesses, strict=True)]
            return np.concatenate(originals), np.concatenate(ordered)

        return self._fields(found, paired, self._dataset.strata[rows] if self._knows_labels else None)

    def nearest(self, found: np.ndarray, clients: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
        """The same where each guess is scored against the nearest record of its client. `owners` are private rows'."""
        x, private = self._dataset.x, self._dataset.splits.private

        def paired(guesses: np.ndarray) -> Pairs:
            rows = np.empty(len(clients), np.int64)
            for client in np.unique(clients):
                own, aimed = private[owners == client], guesses[0, clients == client]
                first, second = (torch.from_numpy(side).flatten(1).float() for side in (aimed, x[own]))
                rows[clients == client] = own[torch.cdist(first, second).argmin(1).numpy()]
            return x[rows], guesses[0]

        return self._fields(found[None], paired, None)

    def labels(self, found: np.ndarray, rows: np.ndarray) -> dict[str, Any]:
        """The fields of a label attack's result, from [trials, batch]. Order within a batch does not count."""
        labels = self._dataset.y[rows]
        pairs = zip(found.tolist(), labels.tolist(), strict=True)
        right = sum((Counter(guessed) & Counter(true)).total() for guessed, true in pairs)
        commonest = np.unique(labels, return_counts=True)[1].max() / labels.size
        return {"label_accuracy": right / found.size, "label_chance": float(commonest)}

    def _fields(
        self, found: np.ndarray, paired: Callable[[np.ndarray], Pairs], told: np.ndarray | None
    ) -> dict[str, Any]:
        dataset, (low, high), (trials, count) = self._dataset, self._dataset.encoding.bounds, found.shape[:2]
        originals, guesses = paired(np.nan_to_num(found).clip(low, high))
        errors = np.square(guesses - originals.clip(low, high)).reshape(len(guesses), -1).mean(1)
        shown = {"samples": guesses, "originals": originals}
        return {
            **self._score(originals, guesses).model_dump(),
            **{key: displayed(dataset, x[:VICTIMS]) if self._show_records else None for key, x in shown.items()},
            "class_mean": self._score(*paired(typical_records(dataset, trials, count, told))),
            "nearest_public": self._score(*paired(drawn_records(dataset, trials, count, told))),
            "exact_share": float(np.mean(errors < _EXACT_ERROR * float((high - low).max()) ** 2)),
        }

    def _score(self, originals: np.ndarray, found: np.ndarray) -> Guess:
        encoding = self._dataset.encoding
        low, high = encoding.bounds
        # They are paired already, so none may be matched to another's reconstruction.
        pairs = zip(originals[:, None], found[:, None], strict=True)
        decibels = float(np.mean([psnr(original, guess, float((high - low).max())) for original, guess in pairs]))
        if not isinstance(encoding, TableEncoding):
            return Guess(psnr=decibels)
        columns = encoding.agreement_by_column(originals, found)
        return Guess(psnr=decibels, columns_recovered=float(np.mean(columns)), by_column=columns)
