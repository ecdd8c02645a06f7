"""How a method's class vectors follow from its records. It is public, so an attacker knows it too."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from privfed.models.networks.architectures import STUDY_MODEL
from privfed.models.networks.network import Outputs


@dataclass(frozen=True, kw_only=True)
class ClassOutputs:
    """Class vectors that are made of a `part` of each record's outputs, [lanes, records, width].

    Attributes:
        part: Takes the features or the logits from a model's outputs, as the method does.
        untrained: For a number of records, the settings under which a client with that many sends them all in its
            first message, under its initial weights.
        architectures: Client k has the k-th, modulo their number.
        feature_width: Set if every head reads features that are pooled to it.
    """

    part: Callable[[Outputs], Tensor]
    untrained: Callable[[int], Mapping[str, Any]] = lambda records: {}
    architectures: Sequence[str] = (STUDY_MODEL,)
    feature_width: int | None = None


@dataclass(frozen=True, kw_only=True)
class ClassMeans(ClassOutputs):
    """Each vector is the mean of that part over a client's records of its class.

    Attributes:
        learning_rate: That of the clients' SGD.
        as_means: Turns the vectors that a client sent into those means, where it sends sums or adds a count.

    >>> ClassMeans(part=lambda outputs: outputs.logits, learning_rate=0.1).architectures
    ('model',)
    """

    learning_rate: float
    as_means: Callable[[Tensor], Tensor] = lambda sent: sent


@dataclass(frozen=True, kw_only=True)
class ClassDerivatives(ClassOutputs):
    """Each vector is a positive multiple of Σ J·d over a batch's records of its class.

    J is the Jacobian of that part in the weights, and d the loss's gradient on a client's first `quiz_size` records.
    Clients keep their initial weights for `warmup_rounds`.
    """

    quiz_size: int
    batch_size: int
    warmup_rounds: int
