"""A data set of images behind a fixed front end, computed once and cached."""

import hashlib
import logging
from dataclasses import replace

import numpy as np
import safetensors.numpy
import torch
from safetensors import SafetensorError

from privfed.data import limits
from privfed.data.dataset import Dataset
from privfed.data.encoding import FeatureEncoding, ImageEncoding
from privfed.devices import current_device
from privfed.errors import InputError
from privfed.models.front_ends import FrontEnd, front_end
from privfed.user_cache import cache_folder, keep

_RECIPE = 2  # raise it when a front end changes, so that no stale features are loaded
_LEVELS = 255 * 256  # 8-bit pixels, and those of digits, fall on whole levels
_LOG = logging.getLogger("privfed")


def with_front_end(dataset: Dataset, name: str, side: int | None) -> Dataset:
    if not isinstance(dataset.encoding, ImageEncoding):
        raise InputError("front_end: it applies to images and to --free-text, and this is a table. Remove it")
    front = front_end(name, dataset.input_shape, side)
    # Rounded, so that the split, which sets the scaler, leaves no trace in the pixels or in the cache's key.
    pixels = _in_levels(dataset.encoding.decode(dataset.x))
    digest = hashlib.sha256(f"{_RECIPE} {front.description} {front.settings} {pixels.shape}".encode())
    for array in (pixels, *(tensor.numpy() for tensor in front.module.state_dict().values())):
        digest.update(np.ascontiguousarray(array).data)
    path = cache_folder() / f"features-{digest.hexdigest()[:24]}.safetensors"
    try:
        features = safetensors.numpy.load_file(path)["features"]
    except (OSError, SafetensorError, KeyError):
        _LOG.info(f"Computing the features of {len(pixels):,} images, to be kept in {path.parent}.")
        features = _computed(dataset.name, front, pixels)
        keep(path, safetensors.numpy.save({"features": features}))
    x = features.astype(np.float32)
    centre = x[dataset.splits.public].mean(0) if front.needs_centring else np.zeros(1, np.float32)
    x -= centre
    public = x[dataset.splits.public]
    notes = (
        f"Every method sees {features.shape[1]:,} features from {front.description}. Inversion is scored on those "
        "features. Whoever recovers them can recognise the image, and may be able to rebuild it.",
    )
    encoding = FeatureEncoding(
        float(public.min()),
        float(public.max()),
        dataset.encoding,
        dataset.input_shape,
        name,
        side,
        tuple(centre.tolist()),
    )
    return replace(dataset, x=x, encoding=encoding, notes=dataset.notes + notes)


def features_of(front: FrontEnd, pixels: np.ndarray) -> np.ndarray:
    """The features of new images, with pixels from 0 to 1, rounded as those of training were."""
    return _computed("your data", front, _in_levels(pixels)).astype(np.float32)


def _in_levels(pixels: np.ndarray) -> np.ndarray:
    return (pixels * _LEVELS).round().astype(np.uint16)


@torch.no_grad()
def _computed(name: str, front: FrontEnd, pixels: np.ndarray) -> np.ndarray:
    """In half precision, which halves the cache and is far finer than any noise."""
    device = current_device()
    module = front.module if device is None else device.there(front.module)

    def part(rows: slice) -> np.ndarray:
        images = torch.from_numpy(pixels[rows].astype(np.float32) / _LEVELS)
        if device is None:
            return front.features(module, images).numpy()
        return device.back(front.features(module, device.there(images))).numpy()

    try:
        width = part(slice(1)).shape[1]
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"front_end: it fails on these images ({error}). Try another front_end_size") from error
    limits.check_values(f"{name} behind the front end", len(pixels), width)
    features = np.empty((len(pixels), width), np.float16)
    for first in range(0, len(pixels), front.images_at_once):
        features[first : first + front.images_at_once] = part(slice(first, first + front.images_at_once))
    return features
