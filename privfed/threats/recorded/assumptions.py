"""Working out how a client trained, from what the user says and what the update shows."""

import torch

from privfed.errors import InputError, ModelError
from privfed.threats.recorded.batch_norm import batch_statistics, counted_steps, norms_of
from privfed.threats.recorded.files import CandidateRecords
from privfed.threats.recorded.loading import Loaded
from privfed.threats.recorded.resemblance import cosine, has_even_steps
from privfed.threats.recorded.training import Optimizer, Training, flat
from privfed.threats.recorded.update import Update

_USUAL_RATE, _CLEAR_FIT, _CLEARLY_BETTER = 0.1, 0.5, 0.01


def assumed_update(
    loaded: Loaded,
    known: CandidateRecords | None,
    shape: tuple[int, ...],
    records: int,
    optimizer: str,
    steps: int,
    rate: float | None,
    momentum: float,
) -> Update:
    """The update with its likeliest training. Where the members are known, repeating each on them decides.

    That tells the attack only how the client trained, which a real server knows.
    """
    statistics, even = batch_statistics(loaded.module, loaded.after, steps), has_even_steps(loaded.change)
    kinds: list[Optimizer] = ["adam", "sgd"] if even and not momentum else ["sgd", "adam"]
    rates = {"sgd": _USUAL_RATE, "adam": float(flat(loaded.change).abs().max()) / steps}
    trainings = [
        Training(kind, steps, rate or rates[kind], momentum * (kind == "sgd"), mode)
        for kind in kinds
        for mode in _modes(loaded, tuple(statistics), shape, records)
        if optimizer in ("auto", kind)
    ]
    updates = [Update(loaded.module, loaded.change, statistics, shape, records, own) for own in trainings]
    if known is None or known.members is None or len(updates) == 1 or known.members.sum() != records:
        return updates[0]
    x, y = known.x[known.members], known.y[known.members]
    fits = [cosine(own.repeated(x, y).change, loaded.change) for own in updates]
    return updates[fits.index(max(fits)) if max(fits) > max(_CLEAR_FIT, fits[0] + _CLEARLY_BETTER) else 0]


def notes_on(update: Update, loaded: Loaded) -> list[str]:
    """What was assumed, for the terminal and the page."""
    training, counted = update.training, counted_steps(loaded.module, loaded.after)
    notes = [f"The update is attacked as {training} on {update.records} record(s)."]
    if norms_of(update.module):
        why = "its buffers moved" if update.statistics else "the files do not show its buffers moving"
        notes.append(f"BatchNorm is taken to be in {'training' if training.batch_norms else 'evaluation'} mode: {why}.")
    if counted > training.steps:
        notes.append(f"BatchNorm counted {counted} batches. Give --local-steps and --learning-rate.")
    return notes


def _modes(loaded: Loaded, moved: tuple[str, ...], shape: tuple[int, ...], records: int) -> list[tuple[str, ...]]:
    """Which BatchNorm layers may have been in training mode, the likeliest first. Those whose buffers moved were."""
    unshown = tuple(name for name in norms_of(loaded.module) if f"{name}.running_mean" not in loaded.after)
    if not (training := moved + unshown):
        return [()]
    try:
        Training("sgd", 1, 0, batch_norms=training).prepared(loaded.module)(torch.zeros(records, *shape))
    except ModelError as error:
        if moved:
            raise InputError(
                f"records: BatchNorm's buffers moved, and it can't train on {records} record(s). Give the client's "
                "number with --records"
            ) from error
        return [()]
    return [training, ()]
