"""What is trained, which a study and the audit of a method both state."""

import dataclasses
import math
from collections.abc import Sized
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    field_validator,
    model_validator,
)

from privfed.data import limits
from privfed.data.given import as_data, as_given, written
from privfed.data.options import Options, declared_kind
from privfed.errors import InputError
from privfed.files import explain

if TYPE_CHECKING:
    from privfed.data.source import Source

MOST_CELLS = 20_000
_LARGEST_SIDE = 2048
_FLAG_SPELLINGS = {
    "method": "methods",
    "variant": "variants",
    "epsilon": "epsilons",
    "attack": "attacks",
    "corruption": "corruptions",
    "group_column": "group_columns",
    "text_column": "text_columns",
}


def as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(as_list), Field(min_length=1)
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**62)]
NamedClasses = Annotated[list[Any], Field(min_length=1)]
HeldOut = Annotated[Any, BeforeValidator(lambda v: None if v is None else as_given(v)), PlainSerializer(written)]


class Experiment(BaseModel):
    """What is trained: every method, on the same data, clients and model, at every privacy level, ε and seed.

    `privfed.Study` adds attacks, audits and tuning, and describes the fields.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    format: Literal[1] = 1
    data: Annotated[Any, BeforeValidator(as_data), PlainSerializer(written)] = "digits"
    test_data: HeldOut = None
    public_data: HeldOut = None
    label_column: str | None = None
    client_column: str | None = None
    person_column: str | None = None
    task: Literal["classification", "regression"] = "classification"
    metric: str | None = None
    group_columns: Annotated[list[str], BeforeValidator(as_list)] = []
    free_text: Annotated[list[str], BeforeValidator(as_list)] = []
    text_columns: Annotated[list[str], BeforeValidator(as_list)] = []
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None
    image_size: Annotated[int, Field(ge=1, le=4096)] | None = None
    classes: Annotated[list[str | int], Field(min_length=2, max_length=limits.CLASSES)] | None = None
    columns: dict[str, Any] = {}
    test_share: Share = 0.2
    public_share: Share | None = None
    private_rows: Annotated[int, Field(ge=4)] | None = None
    split_seed: Seed = 0

    clients: Annotated[int, Field(ge=1, le=limits.CLIENTS)] | None = None
    partition: Literal["iid", "dirichlet", "classes", "column", "domains"] = "iid"
    dirichlet_alpha: Annotated[float, Field(ge=1e-9, le=1e9)] = 0.5
    classes_per_client: Count | None = None
    client_classes: Annotated[list[NamedClasses], Field(min_length=1, max_length=limits.CLIENTS)] | None = None
    entanglement: Annotated[float, Field(ge=0, le=1)] | None = None
    corruptions: Annotated[list[str], *OneOrMore] | None = None
    min_client_size: Count = 1

    front_end: str | None = None
    front_end_size: Annotated[int, Field(ge=8, le=2**15)] | None = None
    model: str = "mlp"
    methods: Annotated[list[str], *OneOrMore] = ["fedavg", "desa", "fedlap", "feddistr", "crfed", "fedl2g"]
    variants: Annotated[list[Literal["sound", "published"]], *OneOrMore] = ["sound"]
    privacy: Annotated[list[Literal["none", "record", "client"]], *OneOrMore] = ["none", "record", "client"]
    trust: Annotated[list[Literal["nobody", "aggregation", "server"]], *OneOrMore] | None = None
    colluders: Annotated[int, Field(ge=0)] | None = None
    dropouts: Annotated[int, Field(ge=0)] | None = None
    correlated_noise: bool | None = None
    integers: bool | None = None
    bits: Annotated[int, Field(ge=1, le=32)] | None = None
    epsilons: Annotated[list[Positive], *OneOrMore] = [1.0, 3.0, 8.0]
    epsilon_for: Literal["record", "person"] | None = None
    delta: Share = 1e-5

    seed: Seed = 0
    repeats: Annotated[int, Field(ge=1, le=1000)] = 3
    settings: dict[str, Any] = {}

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**_completed(fields))
        except ValidationError as error:
            raise explain(error, type(self)) from None

    def read(self) -> "Source":
        """Read the data as it is stored, before it is split or encoded."""
        from privfed.data.reading import read_source  # slow to import

        return read_source(self.data, **{key.name: getattr(self, key.name) for key in dataclasses.fields(Options)})

    @field_validator("methods", "variants", "privacy", "epsilons")
    @classmethod
    def _without_repeats(cls, values: list[Any]) -> list[Any]:
        return list(dict.fromkeys(values))

    @field_validator("columns")
    @classmethod
    def _well_declared(cls, columns: dict[str, Any]) -> dict[str, Any]:
        for name, declaration in columns.items():
            declared_kind(name, declaration)
        return columns

    @model_validator(mode="after")
    def _trainable(self) -> "Experiment":
        axes: list[Sized] = [self.methods, self.variants, self.privacy, self.epsilons]
        if self.repeats * math.prod(map(len, axes)) * max(1, len(self.trust or ())) > MOST_CELLS:
            raise ValueError(f"the study has more than the limit of {MOST_CELLS:,} cells. Split it into several")
        for share, file, default in (("test_share", "test_data", 0.2), ("public_share", "public_data", None)):
            if getattr(self, file) is not None and getattr(self, share) != default:
                raise ValueError(f"{share} and {file} both set that split; keep one")
        if self.epsilon_for == "person" and self.person_column is None:
            raise ValueError("epsilon_for 'person' needs to know whose rows are whose. Give --person-column")
        if self.task == "regression" and self.classes is not None:
            raise ValueError("classes: a regression has none. Declare its target's min and max in [columns]")
        if (self.front_end_size or 0) > _LARGEST_SIDE and not self.free_text:
            raise ValueError(f"front_end_size: an image's side can be at most {_LARGEST_SIDE}")
        if self.free_text and self.front_end_size is not None and self.front_end is not None:
            raise ValueError("front_end_size is the width of hashed text, and a sentence encoder has its own")
        if self.front_end_size is not None and self.front_end in (None, "scattering") and not self.free_text:
            raise ValueError("front_end_size needs a pretrained encoder as front_end")
        if (self.partition == "column") != (self.client_column is not None):
            raise ValueError("partition 'column' and client_column go together; set both or neither")
        if self.client_column is not None and self.clients is not None:
            raise ValueError("clients: the client_column already says who the clients are; remove one of the two")
        if isinstance(self.data, list) and (self.partition != "domains" or self.clients or self.corruptions):
            raise ValueError("data: each file is a client, so remove clients, partition, client_column and corruptions")
        if self.corruptions is not None and self.partition != "domains":
            raise ValueError("corruptions needs partition 'domains'")
        for key in ("classes_per_client", "client_classes", "entanglement"):
            if getattr(self, key) is not None and self.partition != "classes":
                raise ValueError(f"{key} needs partition 'classes'")
        if self.dirichlet_alpha != 0.5 and self.partition != "dirichlet":
            raise ValueError("dirichlet_alpha needs partition 'dirichlet'")
        return self

    @model_validator(mode="after")
    def _classes_named_once(self) -> "Experiment":
        if self.client_classes is None:
            return self
        if not all(isinstance(name, str | int | float) for own in self.client_classes for name in own):
            raise ValueError("client_classes: give one list of class names for each client, such as [[5, 6], [1, 2]]")
        if self.task == "regression":
            raise ValueError("client_classes: a regression has no classes. Remove it")
        if self.classes_per_client is not None:
            raise ValueError("client_classes and classes_per_client both deal out the classes; keep one")
        if self.clients not in (None, len(self.client_classes)):
            raise ValueError(
                f"clients is {self.clients}, but client_classes lists {len(self.client_classes)}. Remove clients"
            )
        return self

    @model_validator(mode="after")
    def _trust_applies(self) -> "Experiment":
        for key in ("colluders", "dropouts"):
            if getattr(self, key) is not None and "aggregation" not in (self.trust or ()):
                raise ValueError(f"{key} concern a secure sum. Add trust 'aggregation'")
        if self.correlated_noise and ("client" not in self.privacy or "server" not in (self.trust or ["server"])):
            raise ValueError("correlated_noise needs privacy 'client' and trust 'server'")
        if self.bits is not None and not self.integers:
            raise ValueError("bits is the width of a sum of integers. Turn integers on")
        if self.integers and ("client" not in self.privacy or "aggregation" not in (self.trust or ())):
            raise ValueError("integers need a secure sum at client level: privacy 'client' and trust 'aggregation'")
        return self


def with_plural_keys(fields: dict[str, Any]) -> dict[str, Any]:
    """A list may be spelled as its flag is."""
    for singular, plural in _FLAG_SPELLINGS.items():
        if singular in fields and plural in fields:
            raise InputError(f"{singular} and {plural} are the same key; keep one")
    return {_FLAG_SPELLINGS.get(key, key): value for key, value in fields.items()}


def _completed(fields: dict[str, Any]) -> dict[str, Any]:
    with suppress(ValueError):  # validation names the field
        fields = {**fields, "data": as_data(fields["data"])} if "data" in fields else fields
    if isinstance(fields.get("data"), list):
        fields = {"partition": "domains", **fields}
    implied = {
        "client_column": "column",
        "classes_per_client": "classes",
        "client_classes": "classes",
        "dirichlet_alpha": "dirichlet",
        "corruptions": "domains",
        "entanglement": "classes",
    }
    partition = next((kind for key, kind in implied.items() if fields.get(key) is not None), "iid")
    return {"partition": partition, **with_plural_keys(fields)}
