"""Vectors for free text. Each text is read alone and nothing is learned from any, so they cost no privacy."""

import hashlib
import logging
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from privfed.errors import InputError
from privfed.user_cache import cache_folder, keep

_RECIPE = 1  # raise it when the vectors change, so that no stale ones are loaded
_MOST_TOKENS, _TEXTS_AT_ONCE, _WORTH_KEEPING = 256, 32, 1000
_LOG = logging.getLogger("privfed")


def hashed(texts: Sequence[str], width: int) -> Any:
    """A sparse matrix that says which of `width` slots the 3- to 5-grams of characters in each text hash to."""
    from sklearn.feature_extraction.text import HashingVectorizer  # slow to import

    hasher = HashingVectorizer(
        n_features=width, analyzer="char_wb", ngram_range=(3, 5), alternate_sign=False, norm=None, binary=True
    )
    return hasher.transform(texts).astype(np.float32)


def embedded(texts: Sequence[str], name: str) -> np.ndarray:
    """A pretrained encoder's mean state for each text, at unit length. Many texts are computed once, and cached."""
    if len(texts) < _WORTH_KEEPING:
        return _embedded(texts, name)
    digest = hashlib.sha256(ascii((_RECIPE, name, list(texts))).encode())
    for tensor in _loaded(name)[1].state_dict().values():
        digest.update(tensor.numpy().tobytes())
    path = cache_folder() / f"sentences-{digest.hexdigest()[:24]}.safetensors"
    try:
        return safetensors.numpy.load_file(path)["vectors"]
    except (OSError, SafetensorError, KeyError):
        _LOG.info(f"Computing the vectors of {len(texts):,} texts, to be kept in {path.parent}.")
    vectors = _embedded(texts, name)
    keep(path, safetensors.numpy.save({"vectors": vectors}))
    return vectors


def _embedded(texts: Sequence[str], name: str) -> np.ndarray:
    import torch

    tokenizer, model = _loaded(name)
    most = min(_MOST_TOKENS, tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", _MOST_TOKENS))
    order, parts = np.argsort([len(text) for text in texts], kind="stable"), []  # like lengths need little padding
    for first in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = [texts[place] for place in order[first : first + _TEXTS_AT_ONCE]]
        try:
            tokens = tokenizer(batch, padding=True, truncation=True, max_length=most, return_tensors="pt")
            with torch.no_grad():
                sums = (model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(1)
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
            raise _no_encoder(name, error) from error
        parts.append(torch.nn.functional.normalize(sums).numpy())
    return np.concatenate(parts)[np.argsort(order)]


@cache
def _loaded(name: str) -> tuple[Any, Any]:
    """Only safetensors are read, and no code from the checkpoint is run."""
    if find_spec("transformers") is None:
        raise InputError(f"front_end: for the sentence encoder {name!r}, run: pip install '.[encoders]'")
    import torch
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import logging as their_logging

    their_logging.set_verbosity_error()  # it would list the weights of heads, which are not needed
    their_logging.disable_progress_bar()
    try:
        with torch.random.fork_rng([]):
            model, found = AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        if missing := [key for key in found["missing_keys"] if "pooler" not in key]:
            raise ValueError(f"it lacks {min(missing)}")
        if any("pooler" in key for key in found["missing_keys"]):
            model.pooler = None  # unused, and its random weights would change the cache's key
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:
        raise _no_encoder(name, error) from error
    return tokenizer, model.float().eval().requires_grad_(False)


def _no_encoder(name: str, error: Exception) -> InputError:
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
    return InputError(
        f"front_end: {name!r} is no sentence encoder with safetensors weights ({cause}). Give its folder or its name "
        "on the model hub, such as sentence-transformers/all-MiniLM-L6-v2, or remove it to use hashed n-grams"
    )
