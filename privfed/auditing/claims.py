"""A privacy claim, as a claim file or the audit's flags state it."""

import math
import os
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from accounting.pricing.training import MOST_ROWS, Neighbours, Noise, Sampler, Training
from accounting.validation import MAX_COUNT, InvalidValueError
from privfed.auditing import whole_runs
from privfed.errors import InputError
from privfed.experiment.experiment import Count, Positive, Seed, Share
from privfed.experiment.paths import own_models_in, with_absolute_paths
from privfed.files import explain, read_toml
from privfed.user_code import is_reference, rebase

if TYPE_CHECKING:
    from privfed.study.study import Study

Kind = Literal["script", "flower", "method", "step", "aggregate", "scores", "arithmetic"]
NonNegative = Annotated[float, Field(ge=0)]
Steps = Annotated[int, Field(ge=0, le=MAX_COUNT)]


class Run(BaseModel):
    """The stated settings of one party's private training. docs/audits.md describes the fields."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    name: str | None = None
    noise_multiplier: NonNegative | None = None
    sample_rate: Annotated[float, Field(ge=0, le=1)] | None = None
    expected_batch: Positive | None = None
    records: Annotated[int, Field(ge=1, le=MAX_COUNT)] | None = None
    steps: Steps | None = None
    rounds: Steps | None = None
    local_steps: Steps | None = None
    sampler: Sampler | None = None
    max_batch: Annotated[int, Field(ge=1, le=MAX_COUNT)] | None = None
    neighbours: Neighbours | None = None
    rows_per_person: Annotated[int, Field(ge=1, le=MOST_ROWS)] | None = None
    clip: Positive | None = None
    noise: Noise | None = None

    @property
    def given(self) -> dict[str, Any]:
        """The training settings that are stated, by key."""
        return self.model_dump(include=set(Run.model_fields) - {"name"}, exclude_none=True)

    @property
    def rate(self) -> float | None:
        """The share of the data in one step, from `sample_rate` or from `expected_batch` over `records`."""
        if self.expected_batch is None or self.records is None:
            return self.sample_rate
        implied = min(1.0, self.expected_batch / self.records)
        if self.sample_rate is not None and not math.isclose(self.sample_rate, implied, rel_tol=0.02):
            raise InputError(
                f"{self._whose}sample_rate is {self.sample_rate:g}, but expected_batch / records is {implied:.4g}. "
                "Keep the one that the training used"
            )
        return max(implied, self.sample_rate or 0)

    @property
    def total_steps(self) -> int | None:
        """The number of noisy steps over all rounds, from `steps` or from `rounds` times `local_steps`."""
        if self.rounds is None and self.local_steps is None:
            return self.steps
        if self.rounds is None or self.local_steps is None:
            raise InputError(f"{self._whose}rounds and local_steps go together. Give both, or steps over all rounds")
        if self.steps not in (None, self.rounds * self.local_steps):
            raise InputError(
                f"{self._whose}steps is {self.steps}, but rounds × local_steps is {self.rounds * self.local_steps}. "
                "steps counts all rounds; keep the right one"
            )
        return self.rounds * self.local_steps

    def missing(self, *also: str) -> list[str]:
        """The names of the settings that ε depends on and that are not stated.

        Args:
            *also: Keys that are needed besides the rate, the noise multiplier and the steps.
        """
        needed = {
            "sample_rate (or expected_batch and records)": self.rate,
            "noise_multiplier": self.noise_multiplier,
            "steps (or rounds and local_steps)": self.total_steps,
            **{field: getattr(self, field) for field in also if field != "sampler"},
        }
        if "sampler" in also and self.rate != 1:
            needed["sampler (poisson, truncated-poisson, shuffle, fixed-size or balls-in-bins)"] = self.sampler
        if self.sampler == "truncated-poisson":
            needed |= {"max_batch": self.max_batch, "records": self.records}
        return [f"{self._whose}{name}" for name, value in needed.items() if value is None]

    def training(self) -> Training:
        """The same settings in the form that the accountant takes. None of them may be `missing`."""
        rate, steps = self.rate, self.total_steps
        assert rate is not None and steps is not None and self.noise_multiplier is not None  # noqa: PT018
        keys = _DEFAULTED | {"records"} if self.max_batch else _DEFAULTED
        return Training(rate, self.noise_multiplier, steps, **self.model_dump(include=keys, exclude_none=True))

    @property
    def _whose(self) -> str:
        return f"client {self.name}: " if self.name and type(self) is Run else ""


_DEFAULTED = {"sampler", "neighbours", "rows_per_person", "noise", "max_batch"}
_RUN_KEYS = set(Run.model_fields) - {"max_batch"}
_STUDY_KEYS = {"data", "label_column", "client_column", "clients", "partition", "model", "settings"}
_STUDY_KEYS |= {"encoding", "header", "decimal", "text_columns", "sheet", "image_size", "task", "free_text"}
_STUDY_KEYS |= {"person_column", "test_data", "public_data", "test_share", "public_share", "columns", "classes"}
_STUDY_KEYS |= {"front_end_size", "trust", "colluders", "dropouts", "correlated_noise", "integers", "bits"}
_PROGRAM_KEYS = {"python", "data", "label_column", "strict", "local", "timeout", "replay_steps"}
_PROGRAM_KEYS |= {"neighbours", "sampler", "sample_rate"}
_KEYS: dict[Kind, set[str]] = {
    "script": {"script", "arguments", *_PROGRAM_KEYS},
    "flower": {"flower", "nodes", "privacy", "run_config", *_PROGRAM_KEYS},
    "method": {"method", "variant", "privacy", "observer", "timeout", "canaries", "device", *_STUDY_KEYS},
    "step": {"step", "model", "input_shape", "timeout", "watch_seconds", *_RUN_KEYS},
    "aggregate": {"aggregate", "timeout", "watch_seconds", *_RUN_KEYS},
    "scores": {"scores", "encoding", "sheet", *_RUN_KEYS},
    "arithmetic": {"clients", "max_batch", *_RUN_KEYS, *whole_runs.KEYS},
}
_ALWAYS = {"format", "name", "epsilon", "delta", "seed"}


class Claim(Run):
    """A statement that some training is (ε, δ)-differentially private, which `privfed.audit` tries to refute.

    It is about at most one of `script`, `flower`, `method`, `step`, `aggregate` and `scores`. With none of them, it is
    about the stated settings alone. The arguments are the keys of a claim file, and docs/audits.md has them all.

    Args:
        epsilon: The claimed ε. A script or a Flower app may leave it to its own accountant.
        delta: The claimed δ.
        script: A training script, which is run as it is with `arguments`.
        flower: The folder of a Flower app, which is run with `nodes` clients.
        method: A federated method, by its name or as "FILE.py:CLASS". Its noise is calibrated to the claim.
        step: "FILE.py:FACTORY", where FACTORY(model) returns a function that makes one private update.
        aggregate: "FILE.py:FUNCTION", which returns a noisy sum or mean of clients' updates.
        scores: A CSV file with an attack's `score` for each record, and whether that was a `member`.
        privacy: What a method or a Flower app protects: one "record", or a whole "client".
        noise_multiplier: The noise's standard deviation over the clip norm.
        clip: The clip norm.
        sample_rate: The share of the records, or of the clients, in one step.
        expected_batch: The expected number of them in one step.
        steps: The number of noisy steps over all rounds.
        sampler: How batches are drawn: "poisson", "truncated-poisson", "shuffle", "fixed-size" or "balls-in-bins".
        rho: The ρ of zero-concentrated DP, alone or as a claim about a `strategy`.
        strategy: How noise is correlated between rounds: "tree", "banded" or "blt". It needs `turns` and `separation`.

    Raises:
        InputError: A value is wrong, is of no use in this kind of audit, or is needed and missing.

    Example:
        >>> claim = Claim(epsilon=3, noise_multiplier=1, expected_batch=64, records=6400, steps=1000, sampler="poisson")
        >>> claim.kind, claim.rate
        ('arithmetic', 0.01)
    """

    format: Literal[1] = 1
    epsilon: NonNegative | None = None
    delta: Share = 1e-5
    seed: Seed = 0
    timeout: Annotated[float, Field(gt=0, le=1e6)] | None = None
    watch_seconds: NonNegative | None = None
    canaries: Annotated[int, Field(ge=100, le=10**8)] | None = None

    rho: NonNegative | None = None
    strategy: whole_runs.Strategy | None = None
    turns: Annotated[int, Field(ge=1, le=MAX_COUNT)] | None = None
    separation: Annotated[int, Field(ge=1, le=MAX_COUNT)] | None = None
    bands: Annotated[int, Field(ge=1, le=MAX_COUNT)] | None = None
    column_norm: Annotated[float, Field(gt=0, le=1e12)] | None = None
    coefficients: Annotated[list[Annotated[float, Field(ge=-1e12, le=1e12)]], Field(min_length=1)] | None = None
    decays: list[float] | None = None
    weights: list[float] | None = None

    script: str | None = None
    arguments: list[str] | None = None
    flower: str | None = None
    nodes: Annotated[int, Field(ge=1, le=10_000)] | None = None
    run_config: dict[str, Any] | None = None
    python: str | None = None
    strict: bool | None = None
    local: list[str] | None = None
    replay_steps: Annotated[int, Field(ge=8, le=10**6)] | None = None

    step: str | None = None
    input_shape: str | list[Count] | None = None
    aggregate: str | None = None
    scores: str | None = None

    method: str | None = None
    variant: Literal["sound", "published"] | None = None
    privacy: Literal["record", "client"] | None = None
    trust: Literal["nobody", "aggregation", "server"] | None = None
    colluders: Annotated[int, Field(ge=0)] | None = None
    dropouts: Annotated[int, Field(ge=0)] | None = None
    correlated_noise: bool | None = None
    integers: bool | None = None
    bits: int | None = None
    device: Literal["cpu", "cuda"] | None = None
    observer: Literal["final-model", "participant", "server"] | None = None
    data: str | list[str] | None = None
    label_column: str | None = None
    client_column: str | None = None
    person_column: str | None = None
    task: Literal["classification", "regression"] | None = None
    free_text: str | list[str] | None = None
    front_end_size: int | None = None
    test_data: str | None = None
    public_data: str | None = None
    test_share: Share | None = None
    public_share: Share | None = None
    columns: dict[str, Any] | None = None
    classes: list[str | int] | None = None
    image_size: int | None = None
    encoding: str | None = None
    header: bool | None = None
    decimal: Literal[".", ","] | None = None
    text_columns: str | list[str] | None = None
    sheet: str | None = None
    clients: Count | list[Run] | None = None
    partition: str | None = None
    model: str | None = None
    settings: dict[str, Any] | None = None

    def __init__(self, /, **fields: Any) -> None:
        fields = {key: os.fspath(value) if isinstance(value, os.PathLike) else value for key, value in fields.items()}
        if isinstance(fields.get("arguments"), str):
            fields["arguments"] = shlex.split(fields["arguments"])
        for key in fields.keys() & {"coefficients", "decays", "weights"}:
            fields[key] = _numbers(key, fields[key])
        if isinstance(fields.get("local"), str):
            fields["local"] = [fields["local"]]
        if isinstance(fields.get("arguments"), list | tuple):
            fields["arguments"] = [str(argument) for argument in fields["arguments"]]
        if isinstance(fields.get("clients"), list):
            fields["clients"] = [_client(place, client) for place, client in enumerate(fields["clients"], 1)]
        elif isinstance(fields.get("clients"), dict):
            raise InputError("clients: write each client as its own [[clients]] table, with two pairs of brackets")
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise explain(error, type(self)) from None
        self._check_complete()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], **overrides: Any) -> "Claim":
        """Read a claim from a TOML file.

        Args:
            path: The file. Paths in it are relative to its own folder.
            **overrides: Keys whose values replace the file's.
        """
        path = Path(path)
        fields = _with_absolute_paths(_underscored(read_toml(path, "claim")), path.resolve().parent)
        if isinstance(fields.get("clients"), list):
            shared = {key: value for key, value in overrides.items() if key in Run.model_fields and key != "name"}
            fields["clients"] = [
                _overridden(_underscored(c), shared) if isinstance(c, dict) else c for c in fields["clients"]
            ]
        return cls(**_overridden(fields, overrides))

    @property
    def kind(self) -> Kind:
        """What the claim is about: the key that names its subject, or "arithmetic" for settings alone."""
        named = [kind for kind in _KEYS if getattr(self, kind, None) is not None]
        if len(named) > 1:
            raise InputError(f"{' and '.join(named)} can't be audited together. Keep one")
        return named[0] if named else "arithmetic"

    @property
    def is_program(self) -> bool:
        """Whether the claim is about a whole script or Flower app."""
        return self.kind in ("script", "flower")

    @property
    def whole_run(self) -> dict[str, Any]:
        """The stated settings, if they price the run as a whole by a ρ or a strategy. Otherwise it is empty."""
        own = self.model_dump(include=whole_runs.KEYS, exclude_none=True)
        if not own:
            return {}
        counted = {"steps": self.total_steps, "clients": self.clients}
        return own | self.given | {key: value for key, value in counted.items() if value is not None}

    @property
    def claimed_epsilon(self) -> float:
        """The claimed ε, for a claim that states one. Only a program's may not."""
        assert self.epsilon is not None
        return self.epsilon

    @property
    def user_files(self) -> list[str]:
        """The user's own files that the audit executes."""
        if self.is_program:
            return [self.script or self.flower or ""]
        names = (self.method, self.model, self.step, self.aggregate, *own_models_in(self.settings))
        return list(dict.fromkeys(name.rpartition(":")[0] or name for name in names if name and is_reference(name)))

    def runs(self) -> dict[str, Run]:
        """Each party's training settings, by a title such as "client North".

        A client takes the values that it leaves out from the top of the claim. Without `[[clients]]` tables, the claim
        itself is the only entry.
        """
        if not isinstance(self.clients, list) or not self.clients:
            return {"": self}
        return {f"client {own.name}": Run(name=own.name, **_overridden(self.given, own.given)) for own in self.clients}

    def study(self) -> "Study":
        """The one run that the audit of a method examines, as a study without attacks."""
        from privfed.study.study import Study  # a layer above, so only when asked for

        return Study(**experiment_fields(self), attacks="none")

    def _check_complete(self) -> None:
        kind = self.kind
        if unused := sorted(self.model_dump(exclude_none=True).keys() - _KEYS[kind] - _ALWAYS):
            uses = [other for other, keys in _KEYS.items() if unused[0] in keys and other != "arithmetic"]
            raise InputError(
                f"{', '.join(unused)}: not used in an audit of {'settings alone' if kind == 'arithmetic' else kind}. "
                f"Remove it, or give {' or '.join(f'--{other}' for other in uses) or 'settings alone'}"
            )
        if self.is_program and isinstance(self.data, list):
            raise InputError("data: a program's audit takes one file. Give the one that holds its private rows")
        if self.sampler == "truncated-poisson" and kind != "arithmetic":
            raise InputError(f"sampler: truncated-poisson is priced for settings alone, and not in an audit of {kind}")
        if self.clients is not None and isinstance(self.clients, list) == (kind == "method"):
            raise InputError("clients: give a number with method, and [[clients]] tables with settings alone")
        if isinstance(self.clients, list) and len(self.runs()) < len(self.clients):
            raise InputError("clients: two have the same name. Give each its own")
        missing = ["epsilon"] if self.epsilon is None and not self.is_program else []
        if kind in ("method", "flower"):
            missing += ["nodes"] if kind == "flower" and self.nodes is None else []
            missing += [] if self.privacy else ["privacy (record or client)"]
        elif self.whole_run:
            missing += whole_runs.missing_keys(self.whole_run)
        elif kind != "script" and (kind != "scores" or self.given):
            also = {"arithmetic": ("sampler",), "scores": ()}.get(kind, ("clip", "expected_batch"))
            missing += [name for run in self.runs().values() for name in run.missing(*also)]
        if missing:
            listed = "".join(f"\n  {name}" for name in missing)
            raise InputError(f"the claim is incomplete. Give these as flags or as keys of the claim file:{listed}")
        if kind == "arithmetic":
            self._check_priceable()

    def _check_priceable(self) -> None:
        try:
            if self.whole_run:
                whole_runs.whole_run(self.whole_run)
                return
            for run in self.runs().values():
                run.training()
        except InvalidValueError as error:
            raise InputError(f"{error.field}: {error.problem}") from None


def experiment_fields(claim: Claim) -> dict[str, Any]:
    """Those of the one run that the audit of a method examines."""
    fields = claim.model_dump(include={"method", "variant", "privacy", *_STUDY_KEYS}, exclude_none=True)
    return {**fields, "epsilons": claim.epsilon, "delta": claim.delta, "seed": claim.seed, "repeats": 1}


def _numbers(key: str, value: Any) -> Any:
    """A flag gives a list as text, and Python may give a tuple or an array."""
    if not isinstance(value, str):
        return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value
    try:
        return [float(word) for word in value.replace(",", " ").split()]
    except ValueError:
        raise InputError(f"{key}: give numbers with commas between them, such as 0.9,0.5, not {value!r}") from None


def _client(place: int, fields: Any) -> Run:
    if isinstance(fields, Run):
        fields = fields.model_dump(exclude_none=True)
    if not isinstance(fields, dict):
        raise InputError("clients: write each client as a [[clients]] table")
    try:
        return Run(**{"name": str(place), **fields})
    except ValidationError as error:
        raise explain(error, Run, f"client {fields.get('name', place)}: ") from None


def _overridden(fields: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """A value also replaces the other way of stating it."""
    replaced: dict[str, tuple[str, ...]]
    replaced = {"steps": ("rounds", "local_steps"), "rounds": ("steps",), "sample_rate": ("records",)}
    if "max_batch" in fields | overrides:  # the cap's price needs the records
        replaced["sample_rate"] = ("expected_batch",)
    if overrides.get("sampler", "truncated-poisson") != "truncated-poisson":
        replaced["sampler"] = ("max_batch",)
    dropped = {other for key, others in replaced.items() if key in overrides for other in others}
    return {key: value for key, value in fields.items() if key not in dropped} | overrides


def _underscored(fields: dict[str, Any]) -> dict[str, Any]:
    """A key may be spelled as its flag is."""
    for key in fields:
        if "-" in key and key.replace("-", "_") in fields:
            raise InputError(f"{key} and {key.replace('-', '_')} are the same key; keep one")
    return {key.replace("-", "_"): value for key, value in fields.items()}


def _with_absolute_paths(fields: dict[str, Any], folder: Path) -> dict[str, Any]:
    fields = with_absolute_paths(fields, folder)
    for key in ("method", "step", "aggregate"):
        if isinstance(fields.get(key), str):
            fields[key] = rebase(fields[key], folder)
    for key in ("scores", "script", "flower", "python"):
        if isinstance(fields.get(key), str) and (key != "python" or (folder / fields[key]).exists()):
            fields[key] = str(folder / Path(fields[key]).expanduser())
    return fields
