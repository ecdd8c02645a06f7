"""The front end that a preprocessing names, which is not stored with the model."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from privfed.data import sentences
from privfed.data.encoding import FeatureEncoding, TableEncoding
from privfed.data.preprocessing import Preprocessing
from privfed.data.text_encoding import TextEncoding
from privfed.experiment.features import features_of
from privfed.models.front_ends import front_end

ImageFeatures = Callable[[np.ndarray], np.ndarray]
_CHECKED_FEATURES = 16


def encoder_of(steps: Preprocessing) -> str | None:
    """The name of the front end of images, or of the pretrained encoder of free text, if there is one."""
    if isinstance(steps.encoding, FeatureEncoding):
        return steps.encoding.front_end
    columns = steps.encoding.columns if isinstance(steps.encoding, TableEncoding) else ()
    return next((column.encoder for column in columns if isinstance(column, TextEncoding)), None)


def with_encoder(steps: Preprocessing, name: str) -> Preprocessing:
    """The same steps, with their encoder under another name."""
    if isinstance(steps.encoding, FeatureEncoding):
        return replace(steps, encoding=replace(steps.encoding, front_end=name))
    assert isinstance(steps.encoding, TableEncoding)
    columns = (replace(own, encoder=name) if isinstance(own, TextEncoding) else own for own in steps.encoding.columns)
    return replace(steps, encoding=TableEncoding(tuple(columns)))


def image_features(steps: Preprocessing) -> ImageFeatures | None:
    """The map from pixels to features that `Preprocessing.inputs` needs, if there is a front end of images."""
    encoding = steps.encoding
    if not isinstance(encoding, FeatureEncoding) or encoding.front_end is None:
        return None
    return partial(features_of, front_end(encoding.front_end, encoding.image_shape, encoding.front_end_size))


def encoder_check(steps: Preprocessing, features: ImageFeatures | None) -> list[float]:
    """The first features of a made-up image or text, by which one encoder is told from another."""
    if isinstance(steps.encoding, FeatureEncoding) and features is not None:
        shape = steps.encoding.image_shape
        found = features(np.sin(np.arange(np.prod(shape))).reshape(1, *shape) ** 2)
    elif (name := encoder_of(steps)) is not None:
        found = sentences.embedded(["a made-up text"], name)
    else:
        return []
    return found[0, :_CHECKED_FEATURES].tolist()
