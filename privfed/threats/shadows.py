"""Membership attacks on a cell: two target federations on complementary halves, and shadows made the same way.

All keep the cell's plan, nominal sizes and initial weights, so each record meets the noise of the real run.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from accounting.streams import Streams
from attacks import membership
from privfed.data.dataset import Dataset
from privfed.engine.channel import Observer, ObserverName
from privfed.engine.recipe import Holding
from privfed.engine.simulation import Outcome, run_stack, stack_capacity
from privfed.errors import DivergedError
from privfed.experiment.cells import PlannedCell, records_of
from privfed.threats.attack_names import LEAST_SHADOWS
from privfed.threats.membership.transcript.reader import Candidates, Reader
from privfed.threats.membership.transcript.shared import AnchorLogits, ClassRows, NearestRecord, PromptLoss
from privfed.threats.membership.transcript.weights import LocalModels, Trajectory, Updates

TARGETS = 2
_MOST_CANDIDATES, _MOST_POPULATION = 10_000, 2_000
_ANY_VIEW: tuple[type[Reader], ...] = (NearestRecord, AnchorLogits, ClassRows, PromptLoss)
_READERS: dict[Observer, tuple[type[Reader], ...]] = {
    Observer("server"): (LocalModels, Updates, *_ANY_VIEW),
    Observer("participant"): (Trajectory, *_ANY_VIEW),
}
# These take no shadows and are costly, so only the targets and one pair to choose the strongest attack get them.
_FIRST_MODELS_ONLY = (Updates, PromptLoss)


@dataclass(frozen=True)
class Signals:
    """One federation's, for each candidate; `population` is for public records, and `heard` by attack and observer."""

    margins: np.ndarray
    probabilities: np.ndarray
    population: np.ndarray
    members: np.ndarray
    heard: dict[tuple[str, ObserverName], np.ndarray]


@dataclass(frozen=True)
class TrainedModels:
    """With `by_client`, whole clients and not single records were dealt into halves."""

    signals: list[Signals]
    by_client: bool


def model_count(attacks: Sequence[str], shadows: int) -> int:
    needs = [LEAST_SHADOWS[name] for name in attacks if name in LEAST_SHADOWS]
    return TARGETS + (shadows if any(needs) else 0) if needs else 0


def candidate_places(cell: PlannedCell, dataset: Dataset) -> np.ndarray:
    return Streams.from_seed(cell.seed).public("candidates").permutation(len(dataset.splits.private))[:_MOST_CANDIDATES]


def train_models(cell: PlannedCell, dataset: Dataset, models: range, by_client: bool = False) -> TrainedModels:
    """Train the federations with these numbers, of which 0 and 1 are the targets, and read their signals."""
    recipe, records, private, owners = cell.recipe(), records_of(dataset), dataset.splits.private, cell.partition.owners
    streams, places = Streams.from_seed(cell.seed), candidate_places(cell, dataset)
    candidates = Candidates(recipe, records, records.x[private[places]], records.y[private[places]], owners[places])
    population = streams.public("population").permutation(dataset.splits.public)[:_MOST_POPULATION]
    units, wanted = owners if by_client else np.arange(len(private)), set(() if by_client else cell.attacks)
    found, size = [], stack_capacity(recipe)
    for stack in (models[first : first + size] for first in range(0, len(models), size)):
        halves = (
            membership.paired_halves(2, units.max() + 1, streams.child(n // 2).public("halves"))[n % 2] for n in stack
        )
        masks, run = [half[units] for half in halves], "absence" if by_client else "shadow"
        holdings = [Holding(private[m], owners[m], cell.secrets(run, n)) for n, m in zip(stack, masks, strict=True)]
        readers = list(_readers(candidates, wanted, stack))
        outcomes = run_stack(recipe, records, holdings, [reader.subscription for reader in readers])
        heard = {
            (name, r.observer.name): table for r in readers for name, table in r.finish().items() if name in wanted
        }
        for index, (outcome, mask) in enumerate(zip(outcomes, masks, strict=True)):
            own = {key: np.nan_to_num(table[index]) for key, table in heard.items() if index < len(table)}
            found.append(Signals(*_final_signals(outcome, candidates, population), mask[places], own))
    return TrainedModels(found, by_client)


def _readers(candidates: Candidates, wanted: set[str], stack: range) -> Iterator[Reader]:
    for observer, kinds in _READERS.items():
        for kind in (kind for kind in kinds if wanted & set(kind.attacks)):
            if count := sum(number < 2 * TARGETS or kind not in _FIRST_MODELS_ONLY for number in stack):
                yield kind(candidates, observer, count)


def _final_signals(
    outcome: Outcome, candidates: Candidates, population: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With personal models, a candidate is scored by its own client's model."""
    facts, count = candidates.recipe.algorithm.facts, len(candidates.y)
    x, labels = (
        torch.cat([candidates.x, candidates.records.x[population]]),
        torch.cat([candidates.y, candidates.records.y[population]]),
    )
    scorers = np.concatenate([candidates.owners, np.arange(len(population)) % facts.clients]) * outcome.personal
    logits = torch.empty(len(x), facts.classes)
    for model in np.unique(scorers).tolist():
        logits[scorers == model] = outcome.predict(model, x[scorers == model])
    if not logits.isfinite().all():
        raise DivergedError
    probabilities = membership.label_probability(logits, labels)
    return membership.logit_margin(logits, labels)[:count], probabilities[:count], probabilities[count:]
