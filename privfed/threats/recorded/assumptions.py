"""Working out how a client trained, from what the user says and what the update shows."""

from dataclasses import dataclass, replace

import torch

from privfed.errors import InputError, ModelError
from privfed.threats.recorded.batch_norm import agreeing, batch_statistics, counted_no_batch, counted_steps, norms_of
from privfed.threats.recorded.files import CandidateRecords
from privfed.threats.recorded.loading import Loaded
from privfed.threats.recorded.resemblance import CLEAR_ERRORS, cosine, has_even_steps
from privfed.threats.recorded.training import Optimizer, Training, Weights, flat
from privfed.threats.recorded.update import Update
from reports.wording import counted

_USUAL_RATE, _CLEAR_FIT, _CLEARLY_BETTER = 0.1, 0.5, 0.01


@dataclass(frozen=True)
class Stated:
    """What the user says of the client's training. `optimizer` and `batch_norm` may be "auto"."""

    records: int
    steps: int
    rate: float | None
    optimizer: str
    momentum: float
    batch_norm: str


def assumed_update(loaded: Loaded, known: CandidateRecords | None, shape: tuple[int, ...], stated: Stated) -> Update:
    """The update with its likeliest training. Where the members are known, repeating each on them decides.

    That tells the attack only how the client trained, which a real server knows.
    """
    records, steps, momentum = stated.records, stated.steps, stated.momentum
    statistics, even = batch_statistics(loaded.module, loaded.after, steps), has_even_steps(loaded.change)
    kinds: list[Optimizer] = ["adam", "sgd"] if even and not momentum else ["sgd", "adam"]
    rates = {"sgd": _USUAL_RATE, "adam": float(flat(loaded.change).abs().max()) / steps}
    trainings = [
        Training(kind, steps, stated.rate or rates[kind], momentum * (kind == "sgd"), mode)
        for kind in kinds
        for mode in _modes(loaded, shape, stated)
        if stated.optimizer in ("auto", kind)
    ]
    updates = [Update(loaded.module, loaded.change, statistics, shape, records, own) for own in trainings]
    if known is None or known.members is None or known.members.sum() != records:
        return updates[0]
    x, y = known.x[known.members], known.y[known.members]
    replays = [own.repeated(x, y) for own in updates]
    best = _best_fitting(replays, loaded.change)
    return replace(updates[best], statistics=agreeing(statistics, replays[best].statistics))


def _best_fitting(replays: list[Update], change: Weights) -> int:
    """The first, unless another fits clearly better. A faint fit can choose BatchNorm's mode, but not the optimizer."""
    fits = [cosine(own.change, change) for own in replays]
    by_chance = min(_CLEAR_FIT, CLEAR_ERRORS / len(flat(change)) ** 0.5)
    better = [
        index
        for index, own in enumerate(replays)
        if fits[index] > fits[0] * (1 + _CLEARLY_BETTER)
        and fits[index] > (by_chance if own.training.optimizer == replays[0].training.optimizer else _CLEAR_FIT)
    ]
    return max(better, key=fits.__getitem__, default=0)


def notes_on(update: Update, loaded: Loaded, stated: Stated) -> list[str]:
    """What was assumed, for the terminal and the page."""
    training, batches = update.training, counted_steps(loaded.module, loaded.after)
    notes = [f"The update is attacked as {training} on {counted(update.records, 'record')}."]
    if training.optimizer == "adam" and stated.optimizer == "auto":
        notes[0] += " It fits that better than SGD, as RMSprop and sign SGD would too. --optimizer sets it."
    if norms_of(update.module):
        mode = "training" if training.batch_norms else "evaluation"
        notes.append(f"BatchNorm is taken to be in {mode} mode: {_why_that_mode(update, loaded, stated)}.")
    if training.batch_norms and (unused := [name for name in _moved(loaded) if name not in update.statistics]):
        notes.append(f"The buffers of {unused[0]!r} are not those of the members, as after noise, and are not used.")
    if batches > training.steps:
        notes.append(f"BatchNorm counted {batches} batches. Give --local-steps and --learning-rate.")
    return notes


def _why_that_mode(update: Update, loaded: Loaded, stated: Stated) -> str:
    if stated.batch_norm != "auto":
        return "--batch-norm says so"
    if _moved(loaded) and update.training.batch_norms:
        return "its buffers moved"
    if _moved(loaded):
        why = "it counted no batch" if counted_no_batch(loaded.module, loaded.after) else "that fits better"
        return f"{why}, although its buffers moved"
    if _unshown(loaded):
        return "the files lack its buffers, so check that and set --batch-norm"
    return "its buffers did not move"


def _moved(loaded: Loaded) -> tuple[str, ...]:
    return tuple(batch_statistics(loaded.module, loaded.after, 1))


def _unshown(loaded: Loaded) -> tuple[str, ...]:
    return tuple(name for name in norms_of(loaded.module) if f"{name}.running_mean" not in loaded.after)


def _modes(loaded: Loaded, shape: tuple[int, ...], stated: Stated) -> list[tuple[str, ...]]:
    """Which BatchNorm layers may have been in training mode, the likeliest first."""
    is_stated, moved = stated.batch_norm == "train", _moved(loaded)
    stood_still = bool(moved) and counted_no_batch(loaded.module, loaded.after)
    training = tuple(norms_of(loaded.module)) if is_stated else moved + _unshown(loaded)
    if not training or stated.batch_norm == "eval":
        return [()]
    if stated.records == 1 and not _takes_one_record(loaded, training, shape):
        if is_stated or (moved and not stood_still):
            raise InputError(
                "records: BatchNorm was in training mode, and this one can't train on one record. Give the client's "
                "number with --records"
            )
        return [()]
    if is_stated:
        return [training]
    return [(), training] if stood_still else [training, ()]


def _takes_one_record(loaded: Loaded, batch_norms: tuple[str, ...], shape: tuple[int, ...]) -> bool:
    module = Training("sgd", 1, 0, batch_norms=batch_norms).prepared(loaded.module)
    try:
        module(torch.zeros(1, *shape))
    except ModelError as error:
        if "value per channel" not in str(error):
            raise
        return False
    return True
