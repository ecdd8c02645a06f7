"""What a study says about its data, besides where it is."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from privfed.errors import InputError

BUILT_IN_NAMES = ("digits", "fashion-mnist", "mnist", "cifar10", "cifar100")
LABEL_NAMES = frozenset({"label", "target", "class", "y"})
IN_MEMORY = "(given in Python)"


@dataclass(frozen=True, eq=False)
class InMemory:
    """Data that is given in Python: arrays, a data frame or a torch data set."""

    value: Any = field(repr=False)


Given = str | InMemory


@dataclass(frozen=True)
class Options:
    """How to read the data. These are the study's keys of the same names, which docs/data.md describes."""

    label_column: str | None = None
    client_column: str | None = None
    person_column: str | None = None
    decimal: Literal[".", ","] | None = None
    text_columns: Sequence[str] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    classes: Sequence[str | int] | None = None
    sheet: str | None = None
    image_size: int | None = None
    test_data: Given | None = None
    public_data: Given | None = None
    task: Literal["classification", "regression"] = "classification"
    group_columns: Sequence[str] = ()
    free_text: Sequence[str] = ()
    encoding: str | None = None
    header: bool | None = None
    front_end: str | None = None
    front_end_size: int | None = None

    def roles(self) -> dict[str, str]:
        """The columns that are no features, by the key that names each."""
        named = {key: getattr(self, key) for key in ("label_column", "client_column", "person_column")}
        return {key: name for key, name in named.items() if name is not None}


def declared_kind(name: str, declaration: Any) -> str:
    """One of number, text and ignore."""
    if isinstance(declaration, str) and declaration in ("number", "text", "code", "ignore"):
        return declaration
    if isinstance(declaration, list) and declaration and all(isinstance(item, str | int) for item in declaration):
        return "text"
    if isinstance(declaration, dict) and set(declaration) == {"min", "max"}:
        low, high = declaration["min"], declaration["max"]
        if isinstance(low, int | float) and isinstance(high, int | float) and 0 < high - low < math.inf:
            return "number"
    raise InputError(
        f'{name!r} must be "number", "text", "code", "ignore", a list of categories, or finite bounds such as '
        f"{{ min = 0, max = 120 }}, not {declaration!r}"
    )
