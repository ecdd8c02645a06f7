"""The adapter from a `Kind` and a tensor to a typed payload. It is the only code that guesses from a shape."""

from collections.abc import Callable
from enum import StrEnum
from functools import wraps
from typing import Any

from torch import Tensor

from privfed.engine import messages
from privfed.engine.facts import PublicFacts
from privfed.engine.messages import Payload


class Kind(StrEnum):
    """The earlier way to say what a message holds, as in `cohort.upload(name, Kind.UPDATE, tensor)`.

    The payload is guessed from the kind and the tensor's shape, and is `Opaque` where they don't fit. A typed payload
    needs no guess.
    """

    WEIGHTS = "weights"
    UPDATE = "update"
    SYNTHETIC_SET = "synthetic set"
    LOGITS = "logits"
    CLASS_VECTORS = "class vectors"
    EMBEDDINGS = "embeddings"
    STATISTICS = "statistics"
    RECORDS = "records"


def payload_for(kind: Kind, values: Tensor, facts: PublicFacts, size: int, is_keyed: bool = False) -> Payload:
    """`size` is the model's. With `is_keyed`, each vector ends in its class."""
    shape, classes = tuple(values.shape[1:]), facts.task.output_size
    if kind == Kind.WEIGHTS and shape == (size,):
        return messages.ModelWeights(values)
    if kind == Kind.UPDATE and shape == (size,):
        return messages.UnsignedUpdate(values)
    if kind in (Kind.SYNTHETIC_SET, Kind.RECORDS) and shape[1:] == facts.input_shape:
        return messages.RecordSet(values) if kind == Kind.RECORDS else messages.SyntheticSet(values)
    if kind == Kind.LOGITS and shape[1:] == (classes,):
        return messages.Logits(values)
    if kind in (Kind.CLASS_VECTORS, Kind.EMBEDDINGS) and len(shape) == 2:
        form = messages.ByClass if kind == Kind.CLASS_VECTORS else messages.Prompts
        if is_keyed:
            return form(values[..., :-1], values[..., -1])
        if shape[0] % classes == 0:
            return form(values)
    if kind == Kind.STATISTICS and shape == (classes,):
        return messages.ClassCounts(values)
    is_whole = len(shape) == 1 and not values.is_floating_point()
    if kind in (Kind.STATISTICS, Kind.RECORDS) and is_whole and bool(((values >= 0) & (values < classes)).all()):
        return messages.Labels(values)
    return messages.Opaque(values)


def also_by_kind(send: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Let one of a cohort's ways to send take `(name, kind, values)` too."""

    @wraps(send)
    def either(cohort: Any, name: str, *arguments: Any, **options: Any) -> Tensor:
        if "kind" not in options and not (arguments and isinstance(arguments[0], str)):
            return send(cohort, name, *arguments, **options)
        rest = list(arguments)
        kind = rest.pop(0) if rest else options.pop("kind")
        values = rest.pop(0) if rest else options.pop("value" if "value" in options else "values")
        is_keyed = send.__name__ == "tell" and (rest.pop() if rest else options.pop("is_keyed", False))
        payload = payload_for(kind, values, cohort._facts, cohort._network.size, is_keyed)
        received = send(cohort, name, payload, *rest, **options)
        return received if send.__name__ == "broadcast" else values

    return either
