"""The format of results.json. It is strict JSON: an infinite ε is "inf", and null means not computed."""

import math
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from reports.audits import Audit, RiskBound

if TYPE_CHECKING:
    import pandas

FORMAT = 1

Epsilon = Annotated[
    float,
    Field(ge=0, allow_inf_nan=True),
    PlainSerializer(lambda value: "inf" if value == math.inf else value, when_used="json"),
]
Interval = tuple[float, float]
Level = Literal["none", "record", "client"]
Family = Literal[
    "membership", "client-membership", "reconstruction", "extraction", "labels", "classes", "source", "attribute"
]


class Part(BaseModel):
    """A part of the results, in which every number but ε is finite."""

    model_config = ConfigDict(allow_inf_nan=False)


class PersonGuarantee(Part):
    """The guarantee for a person with up to `rows` rows at up to `clients` clients, at the guarantee's δ."""

    epsilon: Epsilon
    rows: int
    clients: int
    statement: str
    risk: RiskBound | None = None


class Guarantee(Part):
    """A cell's whole privacy statement. `epsilon`, by RDP, and `risk` are for one `unit` and what it `covers`."""

    basis: Literal["accounted", "claimed", "none"]
    unit: str | None = None
    neighbours: str | None = None
    epsilon: Epsilon
    epsilon_pld: Epsilon | None = None
    delta: float | None = None
    trusted: list[str] = []
    covers: list[str] = []
    collusion: list[tuple[int, Epsilon]] = []
    statement: str = ""
    person: PersonGuarantee | None = None
    risk: RiskBound | None = None


class TruePositiveRate(Part):
    """The share of members found at one false-positive rate. It is null where there are too few non-members."""

    fpr: float
    tpr: float | None
    interval: Interval | None = None
    ceiling: float | None = None


class Curve(Part):
    """An ROC curve."""

    fpr: list[float]
    tpr: list[float]


class Guess(Part):
    """How near guessed records are to the true ones.

    `columns_recovered` is the share of a table row's values that are right, and `by_column` each column's.
    """

    psnr: float
    columns_recovered: float | None = None
    by_column: list[float] | None = None


class AttackResult(Part):
    """The figures of one attack by one observer. `message` names what it read, unless that is the final model.

    `control` says whether the same attack worked without DP. Where it did not, a poor result shows nothing.
    `succeeded` is set where it clearly beat a guess, and `violation` where it clearly beat the guarantee's ceiling.
    A guess at a hidden value leaks by `member_accuracy` less `non_member_accuracy`, with a 95% `gap_margin`.
    `prior_accuracy` is that without the model, and holds for both, since they are the same records.
    """

    name: str
    observer: str
    family: Family = "membership"
    covered: bool = False
    control: Literal["passed", "failed"] | None = None
    inconclusive: bool = False
    succeeded: bool = False
    violation: bool = False
    note: str | None = None
    message: str | None = None

    auc: float | None = None
    auc_on_shadows: float | None = None
    auc_interval: Interval | None = None
    auc_ceiling: float | None = None
    chance_band: Interval | None = None
    members: int | None = None
    non_members: int | None = None
    rates: list[TruePositiveRate] = []
    roc: Curve | None = None
    roc_ceiling: Curve | None = None

    psnr: float | None = None
    columns_recovered: float | None = None
    class_mean: Guess | None = None
    nearest_public: Guess | None = None
    label_accuracy: float | None = None
    label_chance: float | None = None
    exact_share: float | None = None
    by_column: list[float] | None = None
    samples: str | list[list[str]] | None = None
    originals: str | list[list[str]] | None = None

    presence_auc: float | None = None
    share_error: float | None = None
    share_error_of_guess: float | None = None

    member_accuracy: float | None = None
    non_member_accuracy: float | None = None
    prior_accuracy: float | None = None
    gap_margin: float | None = None
    accuracy_ceiling: float | None = None


class SkippedAttack(Part):
    """An attack that was asked for and gave no result, and why."""

    name: str
    reason: str


class GroupRisk(Part):
    """An attack's AUC on the records of one client or class, or on those with one value of a group `column`."""

    name: str
    records: int
    auc: float
    auc_interval: Interval | None = None
    column: str | None = None


class GroupUtility(Part):
    """The headline metric on the test rows with one value of a group column. It is null where they can't show it."""

    column: str
    name: str
    test_rows: int
    score: float | None = None
    score_error: float | None = None


class ExposedRecord(Part):
    """A record that, as a member, outscored this share of the non-members. `row` counts usable rows from 1."""

    row: int
    client: str
    label: str
    above_non_members: float


class Risk(Part):
    """Whom the strongest membership attack finds."""

    attack: str
    observer: str
    clients: list[GroupRisk]
    classes: list[GroupRisk]
    records: list[ExposedRecord]
    groups: list[GroupRisk] = []


class ClientTable(Part):
    """One entry for each client in each list. The privacy lists are null where clients add no noise.

    `score` is the headline metric, and `score_error` its standard error. A regression has no `classes` or `accuracy`.
    """

    names: list[str]
    records: list[int]
    classes: list[int]
    accuracy: list[float]
    score: list[float | None] | None = None
    score_error: list[float | None] | None = None
    epsilon: list[Epsilon] | None = None
    noise_multiplier: list[float] | None = None
    sample_rate: list[float] | None = None


class PlannedRelease(Part):
    """Noisy releases that share one sample, made `steps` times.

    With a `separation`, a unit is in one of every so many, by a fixed cycle. `noise` is null if it is plain Gaussian.
    """

    names: list[str]
    sample_rate: float
    noise_multiplier: float
    steps: int
    separation: int | None = None
    noise: str | None = None


class Synthetic(Part):
    """A set of `records` synthetic records that the observer saw. `samples` are null where they are withheld."""

    observer: str
    covered: bool
    records: int
    samples: str | list[list[str]] | None = None


class Trial(Part):
    """One candidate of a tuning, with `settings` as the grid has them. Without a `score`, `reason` says why."""

    settings: dict[str, Any] = {}
    score: float | None = None
    reason: str | None = None


class Tuning(Part):
    """The choice of a cell's settings. `chosen` is a place in `trials`. The cell's ε does not cover the choice.

    `epsilon` is that of all the trials' training together, by RDP, for the unit and δ of the cell's guarantee. It
    leaves out the validation scores, which have no noise, and the cell's own run. It is null without DP.
    """

    measure: str
    validation_rows: int
    trials: list[Trial]
    chosen: int
    epsilon: Epsilon | None = None


class Folds(Part):
    """The headline metric's sampling error, in parts: one for each fold of the test rows, which all cells share.

    Two cells that err on the same rows have like parts, so their difference is surer than either score.
    `least_error` is a floor for rows that show no spread.
    """

    errors: list[float]
    least_error: float = 0.0


class CurvePoint(Part):
    """A run after `round` rounds, with all the bytes sent until then. It is from raw data, and no ε covers it.

    `score` is the headline metric, from `test_rows` of them. `own_accuracy` is for personal models. `training_loss`
    is the task's mean loss on a sample of the private rows, each under its client's model.
    """

    round: int
    bytes_sent: int
    score: float | None = None
    own_accuracy: float | None = None
    training_loss: float | None = None
    test_rows: int | None = None


class Cell(Part):
    """One method at one privacy setting and seed. `plan` is that of the party with the largest ε.

    `control` names the ablation, if the cell is one: the method with one part removed. `unread_messages` are what
    clients sent and no attack read. `standard_errors` are from the sampling of the test rows, for the two accuracies
    and each of `metrics`. `epsilon_for` says whose ε the target is; where it is null, the privacy level does.
    """

    method: str
    variant: str = "sound"
    privacy: Level
    trust: Literal["nobody", "aggregation", "server"] | None = None
    correlated_noise: bool = False
    bits: int | None = None
    target_epsilon: Epsilon | None = None
    epsilon_for: Literal["record", "client", "person"] | None = None
    control: str | None = None
    seed: int
    clients: int
    status: Literal["ok", "failed", "unsupported"]
    reason: str | None = None
    guarantee: Guarantee | None = None
    model_covered: bool = False
    learns_from_public_data: bool = False
    entanglement: float | None = None
    personal_models: bool = False
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    metrics: dict[str, float] = {}
    standard_errors: dict[str, float] = {}
    folds: Folds | None = None
    groups: list[GroupUtility] = []
    own_accuracy: float | None = None
    inter_client_accuracy: float | None = None
    worst_client_accuracy: float | None = None
    bytes_sent: int | None = None
    curve: list[CurvePoint] = []
    curve_note: str | None = None
    seconds: float | None = None
    settings: dict[str, Any] = {}
    tuning: Tuning | None = None
    plan: list[PlannedRelease] = []
    notes: list[str] = []
    attacks: list[AttackResult] = []
    skipped_attacks: list[SkippedAttack] = []
    unread_messages: list[str] = []
    risk: Risk | None = None
    synthetic: Synthetic | None = None
    audit: Audit | None = None
    per_client: ClientTable | None = None

    @property
    def epsilon(self) -> float:
        """Where the cell stands on an axis of ε."""
        return math.inf if self.target_epsilon is None else self.target_epsilon

    @property
    def has_usual_trust(self) -> bool:
        """Whether it trusts whom its level does by default, as early results all do."""
        return self.trust in (None, {"record": "nobody", "client": "server"}.get(self.privacy))

    def value(self, metric: str) -> float | None:
        """Any of `reports.metrics.METRICS`, or None if it was not computed."""
        return {"accuracy": self.accuracy, "balanced_accuracy": self.balanced_accuracy, **self.metrics}.get(metric)


class Data(Part):
    """The study's data. `originals`, like an attack's `samples`, is a base64 PNG strip or the rows of a table.

    `metric` is the headline one, and `baseline` has every metric of a model that ignores its input.
    """

    name: str
    task: str = "classification"
    metric: str | None = None
    metric_reason: str | None = None
    baseline: dict[str, float] = {}
    positive_class: str | None = None
    target: str | None = None
    credit: str | None = None
    classes: list[str]
    input_shape: list[int]
    columns: list[str] | None = None
    public_rows: int
    private_rows: int
    test_rows: int
    majority_accuracy: float | None = None
    majority_balanced_accuracy: float | None = None
    clients_in_data: bool = False
    tests_by_client: bool = False
    assumptions: list[str] = []
    originals: str | list[list[str]] | None = None


class Results(Part):
    """All that a run found. `cells` are those that the study asked for, and `references` were added to compare."""

    format: Literal[1] = 1
    kind: Literal["study", "recorded"] = "study"
    study: dict[str, Any]
    versions: dict[str, str]
    data: Data
    cells: list[Cell]
    references: list[Cell] = []

    @property
    def failed(self) -> list[Cell]:
        """The cells and references that raised or diverged. Each has its `reason`."""
        return [cell for cell in (*self.cells, *self.references) if cell.status == "failed"]

    def to_frame(self) -> "pandas.DataFrame":
        """The rows and columns of results.csv: one row for each cell, and one for each reference, as `role` says."""
        import pandas

        from reports.spreadsheets import cell_rows

        return pandas.DataFrame(cell_rows(self))

    def _repr_html_(self) -> str:
        """The report's first screen, for a notebook."""
        from reports import page

        return page.build(self, in_notebook=True)[0]
