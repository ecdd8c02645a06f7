"""From a study to its cells, with noise calibrated. Everything that can be refused is refused here, before training."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from pydantic import ValidationError

from accounting import InvalidValueError, calibrate_plan
from accounting.streams import Streams
from privfed.data import corruptions
from privfed.data.dataset import Dataset, prepare
from privfed.data.splits import sampled
from privfed.engine.facts import PublicFacts
from privfed.engine.integer_sums import DEFAULT_BITS
from privfed.engine.privacy import PRIVACY, Level, Privacy
from privfed.engine.simulation import largest_curvature
from privfed.engine.trust import guarantee_of, privacy_for
from privfed.errors import InputError, UnsupportedError, unknown
from privfed.experiment.batch_norms import batch_norm_notes, why_no_batch_norm
from privfed.experiment.cells import PlannedCell, build_network, records_of
from privfed.experiment.clients import client_count, partition_of
from privfed.experiment.experiment import Experiment
from privfed.experiment.features import with_front_end
from privfed.experiment.other_models import check_on_public_records, model_warnings
from privfed.experiment.persons import Person
from privfed.experiment.settings import LEVELS, check_tables, layered, settings_for
from privfed.files import explain
from privfed.methods.base import Method, Variant
from privfed.methods.registry import PUBLIC, find_method, variants_of, why_unsupported
from privfed.models.checks import check_model, check_on_records
from privfed.tasks import NeedsClassesError, task_of
from privfed.user_code import is_reference, short_name

LOCAL = "local"


def load_dataset(study: Experiment, cuts_test_split: bool = True) -> Dataset:
    """The study's data, split and encoded. Without `cuts_test_split`, only a test set that came with it is one."""
    source = study.read()
    if source.clients is not None and (
        study.clients or study.corruptions or study.partition in ("dirichlet", "classes")
    ):
        raise InputError(
            f"data: {source.name} already says who the clients are. Remove clients, partition and corruptions"
        )
    if study.partition == "domains" and source.clients is None:
        generator = Streams.from_seed(study.split_seed).public("domains")
        source = corruptions.corrupted(source, study.corruptions or corruptions.DEFAULT, study.clients, generator)
    dataset = prepare(source, Streams.from_seed(study.split_seed).public("split"), study.test_share, study.public_share)
    if not cuts_test_split and source.is_test is None:
        dataset = _without_test_split(dataset)
    if (count := len(dataset.splits.private)) > (study.private_rows or count):
        generator, share = Streams.from_seed(study.split_seed).public("subset"), (study.private_rows or count) / count
        kept, _ = sampled(dataset.splits.private, dataset.strata, dataset.persons, share, generator)
        note = f"A random {len(kept):,} of the {count:,} private rows are used."
        dataset = replace(dataset, splits=replace(dataset.splits, private=kept), notes=(*dataset.notes, note))
    if study.front_end is None or study.free_text:  # a table's encoding holds its sentence encoder
        return dataset
    return with_front_end(dataset, study.front_end, study.front_end_size)


def _without_test_split(dataset: Dataset) -> Dataset:
    """Its rows become private ones, and the public split stays that of a study, so that no more rows are exposed."""
    splits, target = dataset.splits, dataset.target
    y = dataset.y if target is None else dataset.y.clip(-target.reach, target.reach)
    return replace(
        dataset, y=y, splits=replace(splits, private=np.union1d(splits.private, splits.test), test=splits.test[:0])
    )


def headline_of(study: Experiment, dataset: Dataset) -> tuple[str, str]:
    """The metric that leads the report and that tuning follows, and why it does."""
    task = task_of(dataset)
    if study.metric is None:
        return task.headline(dataset.y[dataset.splits.private])
    if study.metric not in task.metrics:
        raise unknown(f"metric for {task.name}:", study.metric, task.metrics)
    return study.metric, "The study asks for it."


def plan_cells(
    study: Experiment,
    dataset: Dataset,
    references: bool = True,
    counts: Mapping[Level, int] | None = None,
    attacks: Sequence[str] = (),
    attacked_repeats: int | None = None,
) -> list[PlannedCell]:
    """The cells asked for, and for each set of clients the references: every method without DP, and `local`.

    `counts` replace the usual number of clients at those levels. The experiment's own methods get `attacks`, in the
    first `attacked_repeats` repeats or in all.
    """
    methods = {short_name(name): find_method(name) for name in study.methods}
    names = [short_name(name) for name in dict.fromkeys([*study.methods, LOCAL, PUBLIC, *LEVELS])]
    if len(set(names)) < len(names):
        raise InputError(f"methods: {max(names, key=names.count)!r} names two things. Rename the class")
    check_tables(study.settings, methods)
    if not any(variant in variants_of(name) for name in study.methods for variant in study.variants):
        raise InputError(f"variants: none of {', '.join(methods)} has a {study.variants[0]!r} variant. Use 'sound'")
    _check_model(study, dataset)
    seeds = range(study.seed, study.seed + study.repeats)
    counts = {**{level: client_count(study, dataset, level) for level in study.privacy}, **(counts or {})}
    cells = []
    for seed in seeds:
        is_attacked = seed in seeds[:attacked_repeats]
        cells += _cells(study, dataset, seed, references, counts, tuple(attacks) if is_attacked else ())
    for model in sorted({model for cell in cells for model in cell.own_models} - {study.model}):
        check_on_public_records(model, dataset)
    return cells


def replanned(study: Experiment, cell: PlannedCell, tuned: Mapping[str, Any]) -> PlannedCell:
    """With `tuned` in place of the experiment's settings. An ablation's own settings still win."""
    return _planned(study, cell, tuned)


def _cells(
    study: Experiment,
    dataset: Dataset,
    seed: int,
    references: bool,
    counts: Mapping[Level, int],
    attacks: tuple[str, ...],
) -> list[PlannedCell]:
    network = build_network(study.model, dataset.input_shape, task_of(dataset), seed)
    records, public = (
        records_of(dataset),
        Streams.from_seed(seed).public("curvature").permutation(dataset.splits.public),
    )
    curvature = largest_curvature(network, records.x[public], records.y[public])
    partition_for = cache(lambda clients: partition_of(study, dataset, clients, seed))
    person_for = cache(lambda clients: Person.of(dataset, partition_for(clients)))
    metric, _ = headline_of(study, dataset)
    slow = f"The model trained in a slow loop over clients and records, since {network.why_not_stacked}."
    model_notes = (slow,) if network.why_not_stacked and not network.has_batch_norm else ()
    privacies = [privacy for level in study.privacy for privacy in _privacies(study, level)]
    summed = [privacy for privacy in privacies if privacy.unit == "client" or privacy.pools_steps]
    cells: dict[tuple[object, ...], PlannedCell] = {}

    def add(method: str, variant: Variant, privacy: Privacy, epsilon: float, clients: int, is_reference: bool) -> None:
        key, level = (method, variant, privacy, epsilon, clients), privacy.level
        if key not in cells:
            partition = partition_for(clients)
            sizes, shape = tuple(partition.sizes.tolist()), dataset.input_shape
            facts = PublicFacts(privacy, epsilon, study.delta, sizes, network.task, shape, network.size, curvature)
            own = attacks if method in study.methods else ()
            aggregate = privacy in summed or (level == "none" and clients in {counts[own.level] for own in summed})
            bare = PlannedCell(
                method, variant, study.model, seed, facts, partition, is_reference, own, aggregate, metric
            )
            target = epsilon if study.epsilon_for == "person" and level != "none" else None
            bare = replace(bare, person=person_for(clients), person_target=target, model_notes=model_notes)
            cells[key] = _planned(study, bare)

    for level, method in product(study.privacy, study.methods):
        settings: list[tuple[Variant, float]] = (
            [("sound", math.inf)] if level == "none" else list(product(study.variants, study.epsilons))
        )
        for privacy, (variant, epsilon) in product(_privacies(study, level), settings):
            add(method, variant, privacy, epsilon, counts[level], is_reference=False)
    public_only = [PUBLIC] if any(find_method(name).learns_from_public_data for name in study.methods) else []
    for level, method in product(study.privacy, [*study.methods, LOCAL, *public_only] if references else []):
        add(method, "sound", PRIVACY["none"], math.inf, counts[level], is_reference=True)
    plain = [cell for cell in cells.values() if references and cell.facts.level == "none" and not cell.unsupported]
    ablations = [
        _planned(study, replace(cell, is_reference=True, attacks=(), ablation=ablation))
        for cell in plain
        for ablation in _ablations(find_method(cell.method))
    ]
    return [*cells.values(), *ablations]


def _privacies(study: Experiment, level: Level) -> list[Privacy]:
    colluders = 1 if study.colluders is None else study.colluders  # every participant knows its own noise
    bits = (study.bits or DEFAULT_BITS) if study.integers else None
    options = colluders, study.dropouts or 0, bool(study.correlated_noise), bits
    return [privacy_for(level, trust, *options) for trust in study.trust or ()] or [privacy_for(level, None, *options)]


def _planned(study: Experiment, cell: PlannedCell, tuned: Mapping[str, Any] | None = None) -> PlannedCell:
    """A person's ε takes two passes: the first finds what is left for one unit, which the defaults must suit."""
    first = _planned_at(study, cell, cell.target_epsilon, tuned)
    if cell.person_target is None or not 0 < first.guarantee.epsilon < math.inf:
        return first
    return _planned_at(study, cell, first.guarantee.epsilon, tuned)


def _planned_at(study: Experiment, cell: PlannedCell, epsilon: float, tuned: Mapping[str, Any] | None) -> PlannedCell:
    cell = replace(cell, facts=replace(cell.facts, epsilon=epsilon))
    level = cell.facts.level
    if reason := why_unsupported(cell.method, level, cell.variant):
        return replace(cell, unsupported=f"{cell.name} {reason}.")
    kind = find_method(cell.method, level, cell.variant)
    ablated = _ablations(kind).get(cell.ablation or "", {})
    given = layered(kind, settings_for(study.settings, cell.name, kind, level), tuned or {}, ablated)
    try:
        if kind.needs_classes:
            _ = cell.facts.classes
        _check_summed(kind, cell)
        method = kind(cell.facts, given, cell.variant)
        warnings = model_warnings(method, cell.model)
        if reason := why_no_batch_norm(cell, method):
            return replace(cell, unsupported=reason)
        cell = replace(
            cell,
            given=given,
            settings=method.settings.model_dump(mode="json"),
            notes=(*warnings, *method.notes(), *cell.model_notes, *batch_norm_notes(cell, method)),
            warnings=warnings,
        )
        return cell if level == "none" else _calibrated(cell, method)
    except NeedsClassesError:
        return replace(cell, unsupported=f"{cell.name} needs classes, so it does not run on a {cell.facts.task.name}.")
    except UnsupportedError as reason:
        form = cell.facts.privacy.form
        return replace(cell, unsupported=f"{cell.name} does not run with {form} at {level} level: {reason}.")
    except ValidationError as error:
        raise explain(error, kind.Settings, f"settings of {cell.name}: ") from None
    except (InvalidValueError, InputError) as error:
        raise InputError(f"{cell.name} {'without DP' if level == 'none' else f'at {level} level'}: {error}") from error


def _check_summed(kind: type[Method], cell: PlannedCell) -> None:
    privacy = cell.facts.privacy
    if privacy.is_usual:
        return
    if kind.not_summed:
        raise UnsupportedError(kind.not_summed)
    if cell.variant == "published":
        raise UnsupportedError("the published recipe has its own noise")
    if kind.plans is not Method.plans:
        raise UnsupportedError("it writes its own plans, in place of a schedule")


def _ablations(kind: type[Method]) -> Mapping[str, Mapping[str, Any]]:
    return {**kind.controls, **kind.ablations}


def _calibrated(cell: PlannedCell, method: Method) -> PlannedCell:
    facts = cell.facts
    if not (plans := tuple(method.plans())):
        raise InputError(f"method: {cell.name} returns no plan at {facts.level} level")
    if cell.person is None or cell.person_target is None:
        plans = tuple(calibrate_plan(plan, facts.epsilon, facts.delta) for plan in plans)
    else:
        plans = cell.person.calibrated(plans, facts, cell.person_target)
    if cell.variant == "sound" and any(plan.claimed for plan in plans):
        raise InputError(f"method: {cell.name} plans merely claimed noise, which only a 'published' variant may use")
    guarantee = guarantee_of(facts.privacy, plans, facts.delta, method.covers(), method.trusted())
    if cell.variant == "published":
        guarantee = replace(guarantee, basis="claimed")
    units = facts.clients if facts.level == "client" else sum(facts.sizes)
    large_delta = (
        f"δ is not below 1/{units}, so it would allow publishing a {facts.level} outright. Choose a smaller δ."
    )
    notes = (*cell.notes, large_delta) if facts.delta * units >= 1 else cell.notes
    return replace(cell, plans=plans, guarantee=guarantee, notes=(*notes, *facts.privacy.notes(plans)))


def _check_model(study: Experiment, dataset: Dataset) -> None:
    network = build_network(study.model, dataset.input_shape, task_of(dataset), study.seed)
    check_model(network.module, dataset.input_shape, network.task.output_size, is_private=study.privacy != ["none"])
    if is_reference(study.model):
        records, rows = records_of(dataset), dataset.splits.public
        check_on_records(network.module, network.task, records.x[rows], records.y[rows])
