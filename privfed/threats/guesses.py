"""What an attack's `finish` returns in the games that rebuild records, labels, classes and hidden values."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor


@dataclass(frozen=True)
class GuessedRecords:
    """Inputs that an attack takes to be private records.

    Args:
        x: For a victim's batch, [trials, records, …], in any order within a trial. In eavesdropping, [count, …].
        clients: In eavesdropping, whose record each is taken to be, [count].
        note: Shown beside the result.
    """

    x: Tensor
    clients: np.ndarray | None = None
    note: str | None = None


@dataclass(frozen=True)
class GuessedLabels:
    """The class numbers of a victim's batch, `y` [trials, records], in any order within a trial."""

    y: Tensor
    note: str | None = None


@dataclass(frozen=True)
class GuessedClasses:
    """Which classes some `clients` hold. `evidence` [clients, classes] grows with a class's share, from 0."""

    evidence: Tensor
    clients: np.ndarray
    note: str | None = None


@dataclass(frozen=True)
class GuessedValues:
    """What is hidden about each record that was asked about, as whole numbers, `values` [records].

    `prior` are the guesses that public records alone give, if the attack makes any.
    """

    values: np.ndarray
    note: str | None = None
    prior: np.ndarray | None = None


class AttackError(RuntimeError):
    """An attack raised an exception, or returned what its game can't score."""


def shaped(name: str, what: str, values: object, *shape: int) -> np.ndarray:
    """The values as an array of numbers with this shape, or else an error that names the attack."""
    array = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
        raise AttackError(f"{name} must give its {what} as a tensor or array of numbers, not {type(values).__name__}")
    if array.shape != shape:
        raise AttackError(f"{name} gave {what} of shape {array.shape}, and its game needs {shape}")
    return array


def wrong_guess(name: str, guess: object, *kinds: type) -> AttackError:
    """The error for a `finish` that returned none of the kinds of guess that its game scores."""
    needed = " or ".join(kind.__name__ for kind in kinds)
    return AttackError(f"{name}'s finish returned {type(guess).__name__}, and its game needs {needed}")
