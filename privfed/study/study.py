"""What to run, as a study file or its flags state it."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator, model_validator

from privfed.errors import InputError, unknown
from privfed.study.attack_names import ALL_ATTACKS, DEFAULT_ATTACKS, LEAST_SHADOWS
from privfed.study.files import explain, read_toml
from privfed.user_code import is_reference, rebase

BUILT_IN_DATA = ("digits", "fashion-mnist")
_FLAG_SPELLINGS = {
    "method": "methods",
    "variant": "variants",
    "epsilon": "epsilons",
    "attack": "attacks",
    "corruption": "corruptions",
}


def _as_list(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


OneOrMore = BeforeValidator(_as_list), Field(min_length=1)
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(gt=0, lt=1)]
Count = Annotated[int, Field(ge=1)]
Seed = Annotated[int, Field(ge=0, lt=2**62)]


class Study(BaseModel):
    """Every method is run at every privacy level, ε and seed. docs/studies.md describes the fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    format: Literal[1] = 1
    data: str | Annotated[list[str], Field(min_length=2)] = "digits"
    label_column: str | None = None
    client_column: str | None = None
    text_columns: Annotated[list[str], BeforeValidator(_as_list)] = []
    decimal: Literal[".", ","] | None = None
    test_share: Share = 0.2
    public_share: Share | None = None
    split_seed: Seed = 0

    clients: Count | None = None
    partition: Literal["iid", "dirichlet", "classes", "column", "domains"] = "iid"
    dirichlet_alpha: Annotated[float, Field(ge=1e-9, le=1e9)] = 0.5
    classes_per_client: Count | None = None
    entanglement: Annotated[float, Field(ge=0, le=1)] | None = None
    corruptions: Annotated[list[str], *OneOrMore] | None = None
    min_client_size: Count = 1

    model: str = "mlp"
    methods: Annotated[list[str], *OneOrMore] = ["fedavg", "desa", "fedlap", "feddistr", "crfed", "fedl2g"]
    variants: Annotated[list[Literal["sound", "published"]], *OneOrMore] = ["sound"]
    privacy: Annotated[list[Literal["none", "record", "client"]], *OneOrMore] = ["none", "record", "client"]
    epsilons: Annotated[list[Positive], *OneOrMore] = [1.0, 3.0, 8.0]
    delta: Share = 1e-5

    attacks: Annotated[list[str], BeforeValidator(_as_list)] = [*DEFAULT_ATTACKS]
    shadows: Annotated[int, Field(ge=0, le=4096)] = 16
    audit: bool | Literal["once"] = True
    show_records: bool | None = None
    seed: Seed = 0
    repeats: Annotated[int, Field(ge=1, le=1000)] = 3
    attacked_repeats: Count | None = None
    settings: dict[str, Any] = {}

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**_completed(fields))
        except ValidationError as error:
            raise explain(error, type(self)) from None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "Study":
        """Read a TOML study file. Its paths are relative to its own folder, and `overrides` replace its values."""
        path = Path(path)
        fields = _plural(read_toml(path, "study"))
        return cls(**{**with_absolute_paths(fields, path.resolve().parent), **_plural(overrides)})

    def resolved(self) -> dict[str, Any]:
        """Every value that is set, with paths that work from any folder."""
        return with_absolute_paths(self.model_dump(exclude_none=True), Path.cwd())

    def to_toml(self) -> str:
        return tomli_w.dumps(self.resolved())

    @property
    def shows_records(self) -> bool:
        return set(_as_list(self.data)) <= set(BUILT_IN_DATA) if self.show_records is None else self.show_records

    @property
    def audited_epsilons(self) -> list[float]:
        middle = sorted(self.epsilons)[len(self.epsilons) // 2]
        return [middle] if self.audit == "once" else self.epsilons if self.audit else []

    @field_validator("methods", "variants", "privacy", "epsilons", "attacks")
    @classmethod
    def _without_repeats(cls, values: list[Any]) -> list[Any]:
        return list(dict.fromkeys(values))

    @field_validator("attacks")
    @classmethod
    def _known_attacks(cls, names: list[str]) -> list[str]:
        for name in names:
            if name not in (known := (*ALL_ATTACKS, "none")):
                raise unknown("attack", name, known)
        if "none" in names and len(names) > 1:
            raise ValueError("'none' can't be combined with an attack")
        return [name for name in names if name != "none"]

    @model_validator(mode="after")
    def _consistent(self) -> "Study":
        for attack in self.attacks:
            least = LEAST_SHADOWS.get(attack, 0)
            if least and (self.shadows < least or self.shadows % 2):
                raise ValueError(f"shadows: {attack} needs an even number, at least {least}, not {self.shadows}")
        if (self.partition == "column") != (self.client_column is not None):
            raise ValueError("partition 'column' and client_column go together; set both or neither")
        if self.client_column is not None and self.clients is not None:
            raise ValueError("clients: the client_column already says who the clients are; remove one of the two")
        if isinstance(self.data, list) and (self.partition != "domains" or self.clients or self.corruptions):
            raise ValueError("data: each file is a client, so remove clients, partition, client_column and corruptions")
        if self.corruptions is not None and self.partition != "domains":
            raise ValueError("corruptions needs partition 'domains'")
        for key in ("classes_per_client", "entanglement"):
            if getattr(self, key) is not None and self.partition != "classes":
                raise ValueError(f"{key} needs partition 'classes'")
        if self.dirichlet_alpha != 0.5 and self.partition != "dirichlet":
            raise ValueError("dirichlet_alpha needs partition 'dirichlet'")
        return self


def _plural(fields: dict[str, Any]) -> dict[str, Any]:
    """A list may be spelled as its flag is."""
    for singular, plural in _FLAG_SPELLINGS.items():
        if singular in fields and plural in fields:
            raise InputError(f"{singular} and {plural} are the same key; keep one")
    return {_FLAG_SPELLINGS.get(key, key): value for key, value in fields.items()}


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _completed(fields: dict[str, Any]) -> dict[str, Any]:
    fields = {key: _as_text(value) for key, value in fields.items()}
    if isinstance(fields.get("data"), list | tuple):
        files = list(map(_as_text, fields["data"]))
        fields = {**fields, "data": files[0]} if len(files) == 1 else {"partition": "domains", **fields, "data": files}
    implied = {
        "client_column": "column",
        "classes_per_client": "classes",
        "dirichlet_alpha": "dirichlet",
        "corruptions": "domains",
        "entanglement": "classes",
    }
    partition = next((kind for key, kind in implied.items() if fields.get(key) is not None), "iid")
    fields = _plural(fields)
    # Six methods with all shadows in every repeat would make the first run that anyone tries a long one.
    return {
        "partition": partition,
        **({} if "methods" in fields else {"attacked_repeats": 1, "shadows": 6, "audit": "once"}),
        **fields,
    }


def with_absolute_paths(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    def absolute(name: Any) -> Any:
        return rebase(name, folder) if isinstance(name, str) and is_reference(name) else name

    def located(data: Any) -> Any:
        if isinstance(data, list):
            return list(map(located, data))
        is_file = isinstance(data, str) and data not in BUILT_IN_DATA
        return str((folder / Path(data).expanduser()).resolve()) if is_file else data

    fields = dict(fields)
    if "data" in fields:
        fields["data"] = located(fields["data"])
    if "model" in fields:
        fields["model"] = absolute(fields["model"])
    if "methods" in fields:
        fields["methods"] = [absolute(method) for method in _as_list(fields["methods"])]
    return fields
