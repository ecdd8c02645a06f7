"""Training one cell for release."""

import json
import logging
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import safetensors.torch

from accounting.streams import Streams
from privfed.data.dataset import Dataset
from privfed.data.preprocessing import Preprocessing
from privfed.data.public_rows import LEAST_HOLDERS, holders
from privfed.data.splits import first_rows
from privfed.devices import computing_on, device_named, one_thread, resolve_device
from privfed.engine.holdings import Holding
from privfed.errors import InputError
from privfed.execution.jobs import Failure, Setting, Work, run_job
from privfed.experiment.cells import PlannedCell, build_network
from privfed.experiment.guarantees import planned_releases, stored_guarantee
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.scoring import recalibration_of
from privfed.experiment.utility import train_cell
from privfed.release import folder as files
from privfed.release.card import model_card
from privfed.release.choice import check_covered, one_cell
from privfed.release.encoders import encoder_check, encoder_of, image_features, with_encoder
from privfed.release.model import TrainedModel, load_model
from privfed.release.weights import Blueprint, architecture_of, check_of, restored, tensors_of
from privfed.study.jobs import audit_job
from privfed.study.study import Study
from privfed.user_code import is_reference
from privfed.version import versions
from reports.results import Guarantee

Trained = tuple[bool, list[tuple[files.StoredNetwork, bytes]]]
"""Whether the models are personal, and each with its safetensors."""

_LOG = logging.getLogger("privfed")


def train(study: Study, out: str | os.PathLike[str], *, device: str = "auto") -> TrainedModel:
    """Train one model for release, and write its weights, its preprocessing and its model card.

    Noise and sampling come from the operating system's entropy, so two calls give two models, and each spends its ε.
    No test split is cut: those rows are private too, and are trained on.

    Args:
        study: One method, privacy level and ε. By default FedAvg, at ε = 3 for each record.
        out: A new or empty folder.
        device: "auto", "cpu" or "cuda".

    Returns:
        The model, as `load_model` gives it.

    Raises:
        InputError: The study has several cells or a grid, its guarantee does not cover its model, an undeclared
            class is a few persons' alone, or training failed. Nothing has been written.

    Example:
        >>> import tempfile
        >>> from sklearn.datasets import load_iris
        >>> flowers = load_iris(as_frame=True).frame
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model = train(Study(data=flowers, label_column="target", epsilons=8), folder)
        >>> model.guarantee.unit, model.predict_proba(flowers).shape
        ('record', (150, 3))
    """
    study, folder, device = one_cell(study), Path(out), resolve_device(device)
    files.check_unused(folder)
    with computing_on(device_named(device)):
        dataset = load_dataset(study, cuts_test_split=False)
    with one_thread():
        (cell,) = plan_cells(study, dataset, references=False)
    check_covered(cell)
    _check_classes(study, cell, dataset)
    _check_own_code(study, cell, dataset)
    guarantee = _releasable(cell)
    for note in (*dataset.notes, *cell.notes):
        _LOG.info(note)
    _LOG.info(f"Training {cell.name} on {len(dataset.splits.private):,} private rows at {cell.facts.clients} clients.")
    personal, networks = _done(partial(_trained, cell), dataset, device)
    check_covered(cell, personal)

    steps = Preprocessing.of(dataset)
    manifest = files.Manifest(
        versions=versions(),
        method=cell.name,
        clients=cell.facts.clients,
        settings=_without_paths(cell.settings),
        guarantee=guarantee,
        plan=planned_releases(cell),
        personal=personal,
        networks=[stored for stored, _ in networks],
        encoder_check=encoder_check(steps, image_features(steps)),
    )
    encoder = encoder_of(steps)
    local_encoder = encoder if encoder is not None and os.path.isabs(encoder) else None
    steps = with_encoder(steps, files.LOCAL_ENCODER) if local_encoder else steps
    content = {manifest.weights_file(place): weights for place, (_, weights) in enumerate(networks)}
    content[files.PREPROCESSING] = json.dumps(steps.to_json(), indent=1).encode()
    content[files.CARD] = model_card(manifest, steps, study, cell, len(dataset.splits.test) > 0).encode()
    content[files.MANIFEST] = manifest.model_dump_json(indent=1).encode()
    files.write_folder(folder, content)
    if personal and dataset.clients is not None:
        _LOG.info(f"The folder names no client. Their numbers are: {', '.join(_numbered(cell))}.")
    is_own = any(stored.is_own for stored, _ in networks)
    return load_model(folder, model=cell.own_models[0] if is_own else None, front_end=local_encoder)


def _trained(cell: PlannedCell, dataset: Dataset) -> Trained:
    outcome = train_cell(cell, dataset, Holding(dataset.splits.private, cell.partition.owners, Streams.from_seed(None)))
    names, found = [architecture_of(network, cell) for network in outcome.networks], []
    for place, weights in enumerate(outcome.weights):
        network, (name, width, shared) = outcome.networks[place % len(names)], names[place % len(names)]
        recalibration = recalibration_of(outcome, place, cell.facts.task, dataset)
        stored = files.StoredNetwork(
            architecture=_stored_name(name),
            feature_width=width,
            shared_architecture=None if shared is None else _stored_name(shared.model),
            shared_width=None if shared is None else shared.feature_width,
            scale=recalibration.scale,
            shift=list(recalibration.shift),
            check=check_of(network, weights, cell.facts.input_shape),
        )
        found.append((stored, safetensors.torch.save(tensors_of(network, weights))))
    return outcome.personal, found


def _stored_name(model: str) -> str:
    return files.OWN_MODEL if is_reference(model) else model


def _done(work: Work, dataset: Dataset, device: str) -> Any:
    product = run_job(work, dataset, Setting(device, ()))
    if isinstance(product, Failure):
        raise InputError(f"no model was written: {product.reason}")
    return product


def _check_classes(study: Study, cell: PlannedCell, dataset: Dataset) -> None:
    """The folder names every class, and so would show that someone with a rare one is in the data."""
    if not dataset.classes or study.classes is not None or cell.facts.level == "none":
        return
    is_rare = holders(dataset.y, first_rows(dataset.persons, len(dataset.y)), len(dataset.classes)) < LEAST_HOLDERS
    if study.public_data is not None:
        is_rare[dataset.y[dataset.splits.public]] = False
    if rare := [repr(name) for name, own in zip(dataset.classes, is_rare, strict=True) if own]:
        raise InputError(
            f"the model's folder would name {len(rare)} class(es) that fewer than {LEAST_HOLDERS} persons have: "
            f"{', '.join(rare[:5])}. Merge them into others or remove their rows. If the list of classes is no "
            "secret, declare it as `classes` in a study file, which `privfed init` writes"
        )


def _check_own_code(study: Study, cell: PlannedCell, dataset: Dataset) -> None:
    """A user's model must load again, and a user's method must keep to the ε that the card will state."""
    if len(cell.own_models) > 1:
        raise InputError(
            "model: a model's folder is loaded with one FILE.py:FACTORY, and the study names several. Keep one"
        )
    for model in cell.own_models:
        shape = cell.facts.input_shape
        network = build_network(model, shape, cell.facts.task, cell.seed)
        weights = network.initial_weights
        restored(
            Blueprint(model), shape, cell.facts.task, tensors_of(network, weights), check_of(network, weights, shape)
        )
    if is_reference(cell.method) and cell.facts.level != "none" and study.audit:
        audit = _done(audit_job(cell).work, dataset, "cpu")
        if audit.verdict == "refuted":
            finding = next(check.findings[0].text for check in audit.checks if check.findings)
            raise InputError(f"method: an audit refutes the guarantee of {cell.name}. {finding} Mend the method")
        _LOG.info(f"A quick audit of {cell.name}: {audit.verdict}.")


def _releasable(cell: PlannedCell) -> Guarantee:
    """A person's ε shows the most rows that anyone has, so it is stored only where the noise depends on that anyway."""
    guarantee = stored_guarantee(cell)
    if guarantee.person is not None and cell.person_target is None:
        _LOG.info(f"{guarantee.person.statement} That comes from private rows, so the folder leaves it out.")
        guarantee.person = None
    return guarantee


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    return "(a path)" if isinstance(value, str) and len(PureWindowsPath(value).parts) > 1 else value


def _numbered(cell: PlannedCell) -> Iterator[str]:
    return (f"{number} for {name!r}" for number, name in enumerate(cell.partition.names, 1))
