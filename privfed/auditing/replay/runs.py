"""One run of the audited method on one data set, and all that the checks read from it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np
import torch

from accounting import OutsidePlanError, ReplayError
from accounting.mechanisms.tape import Entry
from privfed.auditing.replay.draws import Draws
from privfed.auditing.replay.levelling import Levelling
from privfed.auditing.replay.reads import Read, note
from privfed.auditing.replay.rows import Rows
from privfed.auditing.replay.tapes import STORED_VALUES, AuditTape
from privfed.auditing.replay.target import Target
from privfed.auditing.replay.views import Views
from privfed.engine.federation import Federation
from privfed.engine.holdings import Holding, Intervention, Records
from privfed.engine.recipe import Algorithm, Models
from privfed.engine.schedule import Schedule
from privfed.engine.simulation import Outcome, run_stack


@dataclass(frozen=True)
class World:
    """A private data set, and how the method is run on it. `description` opens a sentence: "On tiny clients".

    The vectors of the `watched` units are built one by one. Against the world that it is compared with, a neighbour
    only adds or removes watched units, and a same-shape world only changes their features. Both keep all coins.
    """

    description: str
    rows: Rows
    intervention: Intervention = field(default_factory=Intervention)
    watched: np.ndarray | None = None
    relation: Literal["other", "neighbour", "same shape"] = "other"
    settings: Mapping[str, float] = field(default_factory=dict)
    has_fresh_samples: bool = False


@dataclass(frozen=True)
class Conditions:
    """Changes to a run that a sound method's privacy does not depend on.

    `seed` is that of the global generators, and `coins` picks the secret streams outside the mechanism. Each feature
    is stretched by up to `spread`, which breaks ties, and each value by up to `shake`, which acts like rounding.
    """

    seed: int = 0
    coins: int = 0
    is_levelled: bool = False
    dtype: torch.dtype = torch.float32
    spread: float = 0
    shake: float = 0


@dataclass
class Run:
    """`error` is what the method raised, and `outcome` is then None."""

    world: World
    tapes: tuple[AuditTape, ...]
    views: Views
    draws: Draws
    reads: set[Read] = field(default_factory=set)
    outcome: Outcome | None = None
    error: BaseException | None = None
    drew_seed: bool = False

    @property
    def has_diverged(self) -> bool:
        """Whether it asked for other releases than the run that it followed."""
        return isinstance(self.error, ReplayError | OutsidePlanError)


USUAL = Conditions()


def execute(
    target: Target,
    world: World,
    following: Run | None = None,
    conditions: Conditions = USUAL,
    views: Views | None = None,
    inspect: Callable[[int, Entry], None] | None = None,
) -> Run:
    """With `following`, the mechanisms return that run's outputs. `inspect` gets each release and its party."""
    draws = Draws(2 * target.cell.seed + conditions.seed, target.holds_entropy)
    parties = len(target.cell.plans)
    own_tapes = tuple(
        AuditTape(party, STORED_VALUES // parties, draws, world.watched, inspect and partial(inspect, party))
        for party in range(parties)
    )
    for tape, recorded in zip(own_tapes, following.tapes if following else (), strict=False):
        tape.following(recorded)
    run = Run(world, own_tapes, views or Views(target), draws)
    try:
        run.outcome = _outcome(target, run, conditions)
    except (Exception, SystemExit) as error:
        run.error = error
    return run


def _outcome(target: Target, run: Run, conditions: Conditions) -> Outcome:
    world, levelling = run.world, Levelling(run.draws)
    mechanism_streams = target.streams("samples", world.description if world.has_fresh_samples else "")
    streams = target.streams("coins", conditions.coins)
    holding = Holding(world.rows.ids, world.rows.owners, streams, run.tapes, mechanism_streams)
    records = _records(target, world.rows, conditions)
    with ExitStack() as stack:
        stack.enter_context(run.draws.held())
        stack.enter_context(_default_dtype(conditions.dtype))
        stack.enter_context(target.fresh_code())
        if conditions.is_levelled:
            stack.enter_context(levelling.patched())
        recipe = target.recipe(world.settings)
        recipe = replace(recipe, algorithm=_Tracked(recipe.algorithm, run.draws))
        intervention = replace(world.intervention, on_read=partial(note, run.reads))
        if conditions.is_levelled:
            stack.enter_context(levelling.active())
        (outcome,) = run_stack(recipe, records, [holding], run.views.subscriptions, intervention)
    run.drew_seed = levelling.drew_seed
    for tape in run.tapes:
        tape.check_finished()
    return outcome


class _Tracked:
    """An algorithm whose first and last stretch of draws are marked, inside the engine's own seeding of torch."""

    def __init__(self, algorithm: Algorithm, draws: Draws) -> None:
        self.facts = algorithm.facts
        self._algorithm, self._draws = algorithm, draws

    def run(self, federation: Federation) -> Models:
        federation.recipe = replace(federation.recipe, algorithm=self._algorithm)
        self._draws.start()
        models = self._algorithm.run(federation)
        self._draws.end_stretch()
        return models

    def schedule(self) -> Schedule:
        return self._algorithm.schedule()


def _records(target: Target, rows: Rows, conditions: Conditions) -> Records:
    records = target.records(rows)
    x = records.x.to(conditions.dtype)
    generator = np.random.default_rng(conditions.seed)
    if conditions.spread:
        x[rows.ids] *= torch.from_numpy(1 + conditions.spread * np.random.default_rng(2).random(x.shape[1:])).to(x)
    if conditions.shake:
        x[rows.ids] *= torch.from_numpy(1 + conditions.shake * generator.random((len(rows), *x.shape[1:]))).to(x)
    return replace(records, x=x)


@contextmanager
def _default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
