"""Checking the models that a method uses besides the study's, before training."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from privfed.data.dataset import Dataset
from privfed.errors import ModelError, unknown
from privfed.experiment.cells import build_network, records_of
from privfed.methods.base import Method
from privfed.models.catalogue import MODELS
from privfed.models.checks import check_model, check_on_records
from privfed.models.networks.architectures import STUDY_MODEL, has_trained_features
from privfed.tasks import Task, task_of
from privfed.user_code import is_reference, load_object, short_name


def model_warnings(method: Method, study_model: str) -> tuple[str, ...]:
    """Refuse any of the method's models that can't be used, and say which of them can't learn their features."""
    shape, task = method.facts.input_shape, method.facts.task
    for model in sorted(method.other_models()):
        _check(model, _factory(model), shape, task)
    replaced, advice = method.replaced_heads()
    for model in _resolved(replaced, study_model):
        with _named(model):
            if not _has_linear_head(model, _factory(model), shape, task):
                raise ModelError(advice)
    return tuple(
        f"The features of {short_name(model)!r} have no parameters, so they can learn nothing from other "
        "clients, and this is no fair test of the method. Use a model with a hidden layer."
        for model in _resolved(method.feature_models(), study_model)
        if not _learns_features(model, _factory(model), shape, task)
    )


def check_on_public_records(model: str, dataset: Dataset) -> None:
    """Refuse a user's model that fails on the public split."""
    network, records = build_network(model, dataset.input_shape, task_of(dataset), 0), records_of(dataset)
    with _named(model):
        check_on_records(network.module, network.task, records.x[records.public], records.y[records.public])


def _resolved(models: tuple[str, ...], study_model: str) -> list[str]:
    return list(dict.fromkeys(study_model if model == STUDY_MODEL else model for model in models))


def _factory(model: str) -> object:
    """It is part of each cache's key, so that an edited file is checked again."""
    if is_reference(model):
        return load_object("architecture", model)
    if model not in MODELS:
        raise unknown("architecture", model, [STUDY_MODEL, *MODELS, "FILE.py:FACTORY"])
    return MODELS[model]


@cache
def _check(model: str, factory: object, input_shape: tuple[int, ...], task: Task) -> None:
    with _named(model):
        network = build_network(model, input_shape, task, 0)
        if is_reference(model):
            # Batch norms are refused cell by cell, since each level may have its own architectures.
            check_model(network.module, input_shape, task.output_size, is_private=False)


@cache
def _learns_features(model: str, factory: object, input_shape: tuple[int, ...], task: Task) -> bool:
    return has_trained_features(build_network(model, input_shape, task, 0), input_shape)


@cache
def _has_linear_head(model: str, factory: object, input_shape: tuple[int, ...], task: Task) -> bool:
    return build_network(model, input_shape, task, 0).linear_head(input_shape) is not None


@contextmanager
def _named(model: str) -> Iterator[None]:
    """With several models, a message must say which is at fault."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"architecture {short_name(model)!r}: {str(error).removeprefix('model: ')}") from error
