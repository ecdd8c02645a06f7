"""A program to audit, and what its user says of it."""

import os
import shutil
import sys
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from accounting.pricing.training import Neighbours, Sampler
from privfed.errors import InputError

DATA = "{data}"


@dataclass(frozen=True)
class Program:
    """A script, or with `nodes` the folder of a Flower app. Without `epsilon`, its own accountant makes the claim."""

    path: Path
    arguments: list[str] = field(default_factory=list)
    python: str | None = None
    data: Path | None = None
    label_column: str | None = None
    nodes: int | None = None
    run_config: dict[str, Any] = field(default_factory=dict)
    privacy: str = "record"
    epsilon: float | None = None
    delta: float = 1e-5
    neighbours: Neighbours | None = None
    sampler: Sampler | None = None
    sample_rate: float | None = None
    strict: bool = False
    local: list[str] = field(default_factory=list)
    seed: int = 0
    timeout: float = 3600
    replay_steps: int = 400

    def __post_init__(self) -> None:
        if self.nodes is None and not self.path.is_file():
            is_app = (self.path / "pyproject.toml").is_file()
            raise InputError(f"script: {self.path} is no file." + " For a Flower app, give --flower" * is_app)
        if self.nodes is None and self.path.suffix == ".ipynb":
            raise InputError("script: export the notebook first, with `jupyter nbconvert --to script`")
        if self.data is None and any(DATA in argument for argument in self.arguments):
            raise InputError(f"the arguments hold {DATA}, so give the file that it stands for as --data")
        if self.data is not None and not self.data.is_file():
            raise InputError(f"data: {self.data} is no file")

    @property
    def folder(self) -> Path:
        return self.path.resolve() if self.nodes else self.path.resolve().parent

    @property
    def is_client_level(self) -> bool:
        return self.privacy == "client"

    @property
    def relation(self) -> Neighbours:
        """A Flower app has a fixed number of nodes, and divides by it, so its neighbours replace a client."""
        return self.neighbours or ("replace-one" if self.is_client_level else "add-remove")

    def interpreter(self) -> str:
        """Links are not followed, since that would leave a virtual environment."""
        if self.python is None:
            return sys.executable
        given = os.path.expanduser(self.python)
        for candidate in (given, os.path.join(given, "bin", "python"), os.path.join(given, "Scripts", "python.exe")):
            if found := shutil.which(candidate):
                return os.path.abspath(found)
        raise InputError(f"python: {self.python} is no interpreter. Give one such as .venv/bin/python")

    def flower(self) -> dict[str, Any] | None:
        """What the recorder needs to run the app."""
        if self.nodes is None:
            return None
        file = self.path / "pyproject.toml"
        try:
            app = tomllib.loads(file.read_text(encoding="utf-8-sig"))["tool"]["flwr"]["app"]
            components = {name: str(app["components"][name]) for name in ("serverapp", "clientapp")}
        except OSError as error:
            raise InputError(f"flower: can't read {file}: {error.strerror}. Give the app's folder") from None
        except ValueError as error:
            raise InputError(f"flower: {file} is not TOML in UTF-8: {error}") from None
        except (KeyError, TypeError):
            raise InputError(f"flower: {file} needs serverapp and clientapp in [tool.flwr.app.components]") from None
        config, given = _flattened(app.get("config", {})), _flattened(self.run_config)
        if config and (unknown := sorted(given.keys() - config.keys())):
            raise InputError(f"run_config: the app has no {unknown[0]!r}. Its keys are {', '.join(config)}")
        return {"nodes": self.nodes, "config": config | given, "components": components, "local": self.local}


def run_config_of(pairs: list[str]) -> dict[str, Any]:
    """From `KEY=VALUE` texts. A value is read as TOML, and as text where it is not."""
    config = {}
    for pair in pairs:
        key, sign, value = (part.strip() for part in pair.partition("="))
        if not (key and sign):
            raise InputError(f"run_config: write KEY=VALUE, not {pair!r}")
        try:
            config[key] = tomllib.loads(f"value = {value}")["value"]
        except ValueError:
            config[key] = value
        if not isinstance(config[key], bool | int | float | str):
            config[key] = value
    return config


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
