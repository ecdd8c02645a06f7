"""What a message holds. An attack asks for one of these types, and never guesses from a name.

Every tensor of a payload has one row for each sender or receiver, or in a broadcast for each federation.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import torch
from torch import Tensor

from privfed.models.networks.network import Network


@dataclass(frozen=True)
class Payload:
    """The content of a message. To add a kind, subclass it as a frozen dataclass whose first field is a tensor.

    Fields that are named in `known` are what the receiver has already. They help an attack to read the message, and
    are neither counted as traffic nor audited, so never put anything private in one.

    >>> from dataclasses import dataclass
    >>> @dataclass(frozen=True)
    ... class Losses(Payload):
    ...     means: torch.Tensor
    >>> Losses(torch.tensor([0.5, 2.0])).rows([1])
    Losses(means=tensor([2.]))
    """

    known: ClassVar[tuple[str, ...]] = ()

    @property
    def values(self) -> Tensor:
        """The first field, which is what sending returns and what `Cohort.aggregate` averages."""
        return next(iter(vars(self).values()))

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The fields that hold a tensor, by name."""
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @property
    def sent(self) -> list[Tensor]:
        """The tensors that travel."""
        return [tensor for name, tensor in self.tensors.items() if name not in self.known]

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The same payload with `change` applied to each of its tensors."""
        return replace(self, **{name: change(tensor) for name, tensor in self.tensors.items()})

    def rows(self, index: object) -> Self:
        """Some of its rows, chosen as a tensor's are."""
        return self.mapped(lambda tensor: tensor[index])  # type: ignore[index]


@dataclass(frozen=True)
class Opaque(Payload):
    """Any tensor whose meaning no built-in attack knows. A study lists it as unread when a client sends it."""

    content: Tensor


class Descent(Payload, ABC):
    """A payload that tells where a client's records push the model. Attacks on updates read this type.

    Attributes:
        base: The weights that the client started from, [rows, size]. If it is left out, the cohort fills in the last
            `ModelWeights` that the server sent.
        step_size: The client's learning rate. If it is left out, that of the cohort's last `train`, or else 1.
        steps: Its number of local steps, filled in alike.
    """

    known: ClassVar[tuple[str, ...]] = ("base", "step_size", "steps")
    base: Tensor | None
    step_size: float | None
    steps: int | None

    @abstractmethod
    def descent(self) -> Tensor:
        """The change of the weights that the client's steps made, [rows, size]: it points against the gradient."""

    def without_decay(self) -> Tensor:
        """`descent`, less what weight decay would have done without any record."""
        return self.descent()

    def path_length(self) -> Tensor | float:
        """How far a constant gradient of length 1 would have moved the weights: one number, or one for each row."""
        return (self.step_size or 1) * (self.steps or 1)

    def start(self) -> Tensor:
        """`base`, which every such payload has once a client has sent it."""
        if self.base is None:
            raise ValueError(f"this {type(self).__name__} has no base: no client sent it")
        return self.base


@dataclass(frozen=True)
class Update(Descent):
    """A change of the weights, `delta` = trained − base.

    With epochs, momentum or weight decay, `steps` is the most that any client takes, and `Cohort.update` adds each
    one's `path`, and the share of its base that `decay` removes.

    >>> Update(torch.tensor([[0.5, -1.0]])).descent()
    tensor([[ 0.5000, -1.0000]])
    """

    known: ClassVar[tuple[str, ...]] = (*Descent.known, "path", "decay")
    delta: Tensor
    base: Tensor | None = None
    step_size: float | None = None
    steps: int | None = None
    path: Tensor | None = field(default=None, kw_only=True, repr=False)
    decay: Tensor | None = field(default=None, kw_only=True, repr=False)

    def descent(self) -> Tensor:
        """`delta` itself."""
        return self.delta

    def without_decay(self) -> Tensor:
        """`descent`, with the share `decay` of the base put back."""
        return self.descent() if self.decay is None else self.descent() + self.decay[:, None] * self.start()

    def path_length(self) -> Tensor | float:
        """`path`, or for plain SGD step_size × steps."""
        return super().path_length() if self.path is None else self.path


@dataclass(frozen=True)
class UnsignedUpdate(Update):
    """A change of the weights or its negative. Attacks try both."""

    def signed(self, sign: int) -> Update:
        """The update that it is, if `sign` × `delta` is the change of the weights."""
        return Update(sign * self.delta, self.base, self.step_size, self.steps)


@dataclass(frozen=True)
class Gradient(Descent):
    """A gradient of the loss at `base`, or the mean of those along several steps.

    >>> Gradient(torch.tensor([[0.5, -1.0]]), step_size=0.1).descent()
    tensor([[-0.0500,  0.1000]])
    """

    gradient: Tensor
    base: Tensor | None = None
    step_size: float | None = None
    steps: int | None = None

    def descent(self) -> Tensor:
        """−step_size × steps × gradient."""
        return self.gradient * -((self.step_size or 1) * (self.steps or 1))


@dataclass(frozen=True)
class ModelWeights(Descent):
    """A whole model, flat: the server's, or a client's after training, as a Flower client sends it."""

    weights: Tensor
    base: Tensor | None = None
    step_size: float | None = None
    steps: int | None = None

    def descent(self) -> Tensor:
        """weights − base."""
        return self.weights - self.start()


@dataclass(frozen=True)
class SparseUpdate(Descent):
    """Some `entries` of a change of the weights, and their `places` in the flat vector, both [rows, kept].

    >>> SparseUpdate(torch.tensor([[2.0]]), torch.tensor([[1]]), base=torch.ones(1, 3)).descent()
    tensor([[0., 2., 0.]])
    """

    entries: Tensor
    places: Tensor
    base: Tensor | None = None
    step_size: float | None = None
    steps: int | None = None

    def descent(self) -> Tensor:
        """The entries in their places, and zero elsewhere."""
        return self.entries.new_zeros(self.start().shape).scatter_add(1, self.places.long(), self.entries)


@dataclass(frozen=True)
class ClassCounts(Payload):
    """How many records of each class a client holds, [rows, classes]. They may be noisy, or shares."""

    counts: Tensor


@dataclass(frozen=True)
class Labels(Payload):
    """The class numbers of some real or synthetic records, [rows, records]."""

    y: Tensor


@dataclass(frozen=True)
class ByClass(Payload):
    """Vectors that each stand for a class, such as prototypes, [rows, vectors, width].

    `labels` [rows, vectors] give their classes. Without them, the vectors are in class order, and as many for each.
    """

    vectors: Tensor
    labels: Tensor | None = None

    def classes(self, count: int) -> Tensor:
        """Each vector's class, [rows, vectors], where there are `count` classes."""
        if self.labels is not None:
            return self.labels.long().clamp(0, count - 1)
        rows, slots = self.vectors.shape[:2]
        return (torch.arange(slots, device=self.vectors.device) * count // max(1, slots)).expand(rows, -1)

    def labelled(self, count: int) -> Self:
        """The same vectors with their `classes` spelt out, so that some can be left out."""
        return replace(self, labels=self.classes(count).int())


@dataclass(frozen=True)
class Prompts(ByClass):
    """Embeddings that steer the method's `prompt_model`, with the `counts` of records behind each, [rows, vectors]."""

    counts: Tensor | None = None


@dataclass(frozen=True)
class Head(ByClass):
    """A linear head: for each class, its weights and then its bias, [rows, classes, features + 1]."""

    @classmethod
    def of(cls, flat: Tensor, classes: int) -> Self:
        """From the matrix and then the bias, as a model's flat weights hold them.

        >>> Head.of(torch.arange(6)[None], classes=2).vectors
        tensor([[[0, 1, 4],
                 [2, 3, 5]]])
        """
        return cls(torch.cat([flat[:, :-classes].unflatten(1, (classes, -1)), flat[:, -classes:, None]], 2))

    def flat(self) -> Tensor:
        """As a model's flat weights hold it."""
        return torch.cat([self.vectors[..., :-1].flatten(1), self.vectors[..., -1]], 1)


@dataclass(frozen=True)
class HeadUpdate(Head):
    """A change of a linear head, which points against the gradient of the client's loss."""


@dataclass(frozen=True)
class PartWeights(Payload):
    """The flat weights of a `network` that is only a part of each client's model, and reads the same inputs."""

    known = ("network",)
    weights: Tensor
    network: Network


@dataclass(frozen=True)
class PartUpdate(Payload):
    """A change of such a part, `delta` = trained − `base`.

    It is no `Descent`, since its gradient passed through weights that stay with the client.
    """

    known = ("base", "network")
    delta: Tensor
    base: Tensor
    network: Network


@dataclass(frozen=True)
class RecordSet(Payload):
    """Inputs as the model takes them, [rows, records, …]. Attacks on shared records read this type."""

    x: Tensor


@dataclass(frozen=True)
class SyntheticSet(RecordSet):
    """Made-up inputs that stand in for a client's records. The report shows a few."""


@dataclass(frozen=True)
class Logits(Payload):
    """A model's outputs, [rows, records, classes], `on` inputs that the receiver has too, [rows, records, …].

    If `on` is left out, the cohort fills in the last `SyntheticSet` that was broadcast, or the mean of those shared.
    """

    known = ("on",)
    logits: Tensor
    on: Tensor | None = None
