"""A released model, loaded from its folder and used on new data."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special
from torch import nn

from privfed.data.preprocessing import Preprocessing
from privfed.errors import InputError
from privfed.models.catalogue import MODELS
from privfed.release import folder as files
from privfed.release.encoders import encoder_check, encoder_of, image_features, with_encoder
from privfed.release.weights import Blueprint, agree, outputs_of, restored
from privfed.tasks import Classification, Regression
from privfed.tasks.recalibration import Recalibration
from privfed.user_code import is_reference
from reports.results import Guarantee


class TrainedModel:
    """A model that `privfed.train` made, with its preprocessing. `privfed.load_model` gives one.

    It takes a data frame with the columns that it was trained on, found by name, or an array of rows or images.

    Attributes:
        guarantee: Its whole privacy statement.
        classes_: The user's labels, in the order of `predict_proba`'s columns. A regression has none.
    """

    def __init__(
        self, steps: Preprocessing, networks: Sequence[tuple[nn.Module, Recalibration]], manifest: files.Manifest
    ) -> None:
        self.guarantee: Guarantee = manifest.guarantee
        self.classes_ = steps.labels(np.arange(len(steps.classes)))
        self._steps, self._networks, self._features = steps, networks, image_features(steps)
        check = encoder_check(steps, self._features)
        if check and not agree(np.array(check), manifest.encoder_check):
            raise InputError(f"front_end: {encoder_of(steps)!r} is not the encoder that was trained with. Give that")

    def predict(self, data: Any) -> np.ndarray:
        """Each row's likeliest label, in the type of the user's own, or a regression's value in the target's units."""
        if self._steps.target is None:
            return self._steps.labels(self.predict_proba(data).argmax(1))
        return self._steps.labels(np.mean(self._outputs(data), axis=0)[:, 0])

    def predict_proba(self, data: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`, [rows, classes]."""
        if self._steps.target is not None:
            raise InputError("this model is a regression, which has no probabilities. Call predict")
        return np.mean([special.softmax(outputs, axis=1) for outputs in self._outputs(data)], axis=0)

    def _outputs(self, data: Any) -> list[np.ndarray]:
        x = self._steps.inputs(data, self._features)
        return [recalibration(outputs_of(module, x)) for module, recalibration in self._networks]


def load_model(
    folder: str | os.PathLike[str],
    *,
    client: int | None = None,
    model: str | None = None,
    front_end: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Load the model that `privfed train` wrote. Nothing is unpickled, and no code that the folder names is run.

    Args:
        folder: The model's folder.
        client: Where each client has a model, the number of the one to use, from 1. By default all are averaged.
        model: "FILE.py:FACTORY", if the model was your own. That file is executed.
        front_end: The pretrained encoder's folder, if it was given as one. One with a name comes from the model hub.

    Raises:
        InputError: The folder is damaged, or an argument is missing or is not what was trained with.
    """
    folder = Path(folder)
    manifest = files.read_manifest(folder)
    steps = _located(Preprocessing.from_json(files.read_json(folder / files.PREPROCESSING)), front_end)
    task = Classification(len(steps.classes)) if steps.target is None else Regression()
    if model is not None and not any(own.is_own for own in manifest.networks):
        raise InputError("model: this folder holds a built-in model. Remove the argument")
    networks = []
    for place in _places(manifest, client):
        stored, tensors = manifest.networks[place], files.read_weights(folder / manifest.weights_file(place))
        if len(stored.shift) not in (1, task.output_size):
            raise InputError(f"{folder} holds files of different models. Copy the model's folder again")
        module = restored(_blueprint(stored, model), steps.input_shape, task, tensors, stored.check)
        networks.append((module, Recalibration(stored.scale, tuple(stored.shift))))
    return TrainedModel(steps, networks, manifest)


def _places(manifest: files.Manifest, client: int | None) -> Sequence[int]:
    count = len(manifest.networks)
    if client is None:
        return range(count)
    if not manifest.personal:
        raise InputError("client: this folder holds one model for all clients. Remove the argument")
    if client not in range(1, count + 1):
        raise InputError(f"client: give a number from 1 to {count}, not {client!r}. The folder holds no names")
    return [int(client) - 1]


def _blueprint(stored: files.StoredNetwork, model: str | None) -> Blueprint:
    shared = stored.shared_architecture
    second = None if shared is None else Blueprint(_name(shared, model), stored.shared_width)
    return Blueprint(_name(stored.architecture, model), stored.feature_width, second)


def _name(architecture: str, model: str | None) -> str:
    """Only the caller can name a file."""
    if architecture in MODELS:
        return architecture
    if architecture != files.OWN_MODEL:
        raise InputError(f"the folder names the model {architecture!r}, which is not built in. Upgrade privfed")
    if not (isinstance(model, str) and is_reference(model)):
        raise InputError('model: these weights are for a model of your own. Give its code as model="FILE.py:FACTORY"')
    return model


def _located(steps: Preprocessing, front_end: str | os.PathLike[str] | None) -> Preprocessing:
    if front_end is None:
        if encoder_of(steps) == files.LOCAL_ENCODER:
            raise InputError("front_end: this model needs the encoder that it was trained with. Give its folder")
        return steps
    if encoder_of(steps) is None:
        raise InputError("front_end: this model has none. Remove the argument")
    return with_encoder(steps, os.path.expanduser(front_end))
