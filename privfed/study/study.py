"""What to run, as a study file or its flags state it."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import (
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from privfed.data.options import BUILT_IN_NAMES
from privfed.experiment.experiment import Count, Experiment, Share, as_list, with_plural_keys
from privfed.experiment.paths import DATA_KEYS, with_absolute_paths
from privfed.files import read_toml
from privfed.user_code import is_reference


def _default_attacks() -> list[str]:
    from privfed.threats.registry import DEFAULT_ATTACKS  # slow to import

    return list(DEFAULT_ATTACKS)


class Study(Experiment):
    """A comparison of federated methods: what to train, under which privacy, and how to attack and audit it.

    `privfed.run` trains every method at every privacy level, ε and seed. Each such combination is a *cell*. The
    arguments are the keys of a study file, and docs/studies.md has them all. A list may be given as its one value.

    Args:
        data: A built-in name, a file or folder, data in memory, or a list with one of those for each client.
        label_column: The column of a table that the model predicts.
        clients: How many clients the private rows are dealt to. By default 5, and up to 250 at client level.
        partition: How they are dealt: "iid", "dirichlet", "classes", "column" or "domains".
        model: A built-in name, or "FILE.py:FACTORY".
        methods: Built-in names, or "FILE.py:CLASS".
        privacy: What differential privacy protects: "none", one "record", or a whole "client".
        trust: Whom the guarantee trusts: "nobody", a secure "aggregation", or the "server".
        epsilons: The values of ε that noise is calibrated to.
        epsilon_for: "person" makes those the ε of a person with all their rows, and needs a `person_column`.
        delta: The δ of every guarantee.
        attacks: The attacks to run on each cell, or "none".
        shadows: How many further federations are trained for each cell, for attacks to learn from.
        audit: Whether to audit each private cell's first repeat. "once" audits the middle ε alone.
        score_every: Score the models after every so many rounds, whatever that costs.
        seed: The first repeat's seed.
        repeats: How many seeds to run.
        settings: The methods' settings, in tables for all, by privacy level, by method, or by both.
        grid: The same tables with lists of values, which are tried on a validation split.

    Raises:
        InputError: A key is unknown, a value is wrong, or two contradict each other.

    Example:
        >>> study = Study(methods="fedavg", privacy="record", epsilons=[1, 8])
        >>> study.data, study.methods, study.epsilons
        ('digits', ['fedavg'], [1.0, 8.0])
    """

    attacks: Annotated[list[str], BeforeValidator(as_list)] = Field(default_factory=_default_attacks)
    attack_settings: dict[str, dict[str, Any]] | None = None
    shadows: Annotated[int, Field(ge=0, le=4096)] = 16
    audit: bool | Literal["once"] = True
    references: bool = True
    show_records: bool | None = None
    attacked_repeats: Count | None = None
    score_every: Count | None = None

    grid: dict[str, Any] = {}
    tuning_budget: Annotated[int, Field(ge=2)] | None = None
    tune_for: Literal["accuracy", "balanced_accuracy", "own_accuracy"] | None = None
    validation_share: Share = 0.2

    def __init__(self, /, **fields: Any) -> None:
        if "methods" not in fields and "method" not in fields:
            # Six methods with all shadows in every repeat would make the first run that anyone tries a long one.
            fields = {"attacked_repeats": 1, "shadows": 6, "audit": "once", **fields}
        super().__init__(**fields)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "Study":
        """Read a study from a TOML file.

        Args:
            path: The file. Paths in it are relative to its own folder.
            **overrides: Keys whose values replace the file's.
        """
        path = Path(path)
        fields = with_plural_keys(read_toml(path, "study"))
        return cls(**{**with_absolute_paths(fields, path.resolve().parent), **with_plural_keys(overrides)})

    def resolved(self) -> dict[str, Any]:
        """The study as a dictionary of every value that is set, with paths that work from any folder."""
        return with_absolute_paths(self.model_dump(exclude_none=True), Path.cwd())

    def located(self) -> "Study":
        """A copy of the study whose paths work from any folder, such as a worker's."""
        return self.model_copy(update=with_absolute_paths(dict(self), Path.cwd()))

    def to_toml(self) -> str:
        """The text of a study file that states this study, defaults included."""
        return tomli_w.dumps(self.resolved())

    @property
    def shows_records(self) -> bool:
        """Whether the results may hold raw records. Unless `show_records` says, only built-in data is shown."""
        given = (own for key in DATA_KEYS for own in as_list(getattr(self, key)) if own is not None)
        return all(own in BUILT_IN_NAMES for own in given) if self.show_records is None else self.show_records

    @property
    def audited_epsilons(self) -> list[float]:
        """The values of ε whose cells are audited: all, none, or the middle one."""
        middle = sorted(self.epsilons)[len(self.epsilons) // 2]
        return [middle] if self.audit == "once" else self.epsilons if self.audit else []

    @field_validator("attacks")
    @classmethod
    def _without_none(cls, names: list[str]) -> list[str]:
        names = list(dict.fromkeys(names))
        if "none" in names and len(names) > 1:
            raise ValueError("'none' can't be combined with an attack")
        return [name for name in names if name != "none"]

    @model_validator(mode="after")
    def _consistent(self) -> "Study":
        has_tuning_keys = self.tuning_budget or self.tune_for not in (None, "accuracy") or self.validation_share != 0.2
        if has_tuning_keys and not self.grid:
            raise ValueError("tuning_budget, tune_for and validation_share need a [grid]")
        if built_in := [name for name in self.attacks if not is_reference(name)]:  # a file is run only by `run`
            from privfed.threats.registry import chosen_attacks

            chosen_attacks(built_in, None, self.shadows)
        return self


# Pydantic puts inherited fields first, but study.toml and results.json list these last.
for _name in (
    "seed",
    "repeats",
    "attacked_repeats",
    "settings",
    "attack_settings",
    "grid",
    "tuning_budget",
    "tune_for",
    "validation_share",
):
    Study.model_fields[_name] = Study.model_fields.pop(_name)
Study.model_rebuild(force=True)
