"""A model's folder: what its files hold, and writing and reading them. Nothing in it is code or a pickle."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import safetensors.torch
from pydantic import Field, ValidationError, model_validator
from safetensors import SafetensorError
from torch import Tensor

from privfed.errors import InputError
from privfed.files import check_writable
from reports import ReportError
from reports.folder import write_file
from reports.results import Guarantee, Part, PlannedRelease

MANIFEST = "model.json"
PREPROCESSING = "preprocessing.json"
CARD = "model-card.md"
OWN_MODEL = "(your own)"
LOCAL_ENCODER = "(a local folder)"
_FORMAT = 1
_AGAIN = "Copy the model's folder again"


class StoredNetwork(Part):
    """One set of weights: its built-in `architecture` or OWN_MODEL, and its recalibration, `scale` × outputs + `shift`.

    `check` is its output for a made-up input, by which loading knows that it has built the same network.
    `feature_width` is set if its head reads the architecture's features pooled to that width. With
    `shared_architecture` and `shared_width`, it is fused with that second model.
    """

    architecture: str
    feature_width: int | None = Field(None, ge=1, le=10**7)
    shared_architecture: str | None = None
    shared_width: int | None = Field(None, ge=1, le=10**7)
    scale: float = Field(gt=0)
    shift: list[float] = Field(min_length=1)
    check: list[float]

    @property
    def is_own(self) -> bool:
        """Whether building it takes the user's code."""
        return OWN_MODEL in (self.architecture, self.shared_architecture)

    @model_validator(mode="after")
    def _has_widths(self) -> "StoredNetwork":
        if self.shared_architecture is not None and not 0 < (self.shared_width or 0) <= (self.feature_width or 0):
            raise ValueError("a fused model needs both widths")
        return self


class Manifest(Part):
    """The content of model.json. With `personal`, there is a network for each client.

    `encoder_check` is the start of a pretrained encoder's features for a made-up input.
    """

    format: Literal[1] = 1
    versions: dict[str, str]
    method: str
    clients: int
    settings: dict[str, Any]
    guarantee: Guarantee
    plan: list[PlannedRelease]
    personal: bool
    networks: list[StoredNetwork] = Field(min_length=1)
    encoder_check: list[float]

    def weights_file(self, network: int) -> str:
        return f"weights-{network + 1}.safetensors" if self.personal else "weights.safetensors"


def check_unused(folder: Path) -> None:
    """It must be new or empty, since a model that is overwritten can't be trained again."""
    check_writable(folder)
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"out: {folder} already holds files, and is left as it is. Choose a new or empty folder")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write all the files or none."""
    check_unused(folder)
    try:
        for name, content in files.items():
            write_file(folder / name, content)
    except ReportError as error:
        for name in files:
            (folder / name).unlink(missing_ok=True)
        raise InputError(f"out: {error}") from error


def read_manifest(folder: Path) -> Manifest:
    stored = read_json(folder / MANIFEST)
    if isinstance(stored, dict) and isinstance(stored.get("format"), int) and stored["format"] > _FORMAT:
        raise InputError(f"a later version of privfed wrote {folder}. Upgrade privfed")
    try:
        return Manifest.model_validate(stored)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"])) or "its top"
        raise InputError(f"{folder / MANIFEST} is damaged at {place}. {_AGAIN}") from None


def read_json(path: Path) -> Any:
    try:
        return json.loads(_read(path))
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). {_AGAIN}") from error


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(_read(path))
    except SafetensorError as error:
        raise InputError(f"{path} is no safetensors file ({error}). {_AGAIN}") from error


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"can't read {path}: {error.strerror}. Give the folder that `privfed train` wrote") from error
