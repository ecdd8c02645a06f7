"""The encoding of a column of free text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from privfed.data import sentences
from privfed.data.public_rows import PublicRows, holders
from privfed.data.source import Texts

# Wider vectors have fewer collisions, and more DP noise. benchmarks/free_text.py compares widths.
HASHED_WIDTH = 2048
_DEVIATION = 0.5  # of one input; at unit length, a text's gradient would be lost beside that of the bias
_TEXTS_AT_ONCE, _SAME_TEXT = 2048, 0.9


@dataclass(frozen=True)
class TextEncoding:
    """A text as hashed n-grams, or as a pretrained `encoder` sees it, less the public split's mean, its `centre`.

    `weights` are larger for the hashed slots that fewer public texts fill. No word is kept, and a slot that too few
    persons fill is stored as if none did.
    """

    name: str
    encoder: str | None
    centre: tuple[float, ...] = field(repr=False)
    weights: tuple[float, ...] = field(default=(), repr=False)
    kind: Literal["free text"] = "free text"

    @classmethod
    def fit(cls, column: Texts, public: PublicRows) -> "TextEncoding":
        texts, weights = [column.values[code] for code in column.codes[public.rows]], np.empty(0)
        is_shared: Any = public.are_enough(np.array(list(map(bool, texts))))
        if column.encoder is None:
            filled = sentences.hashed(texts, column.width or HASHED_WIDTH)
            rows, slots = filled.nonzero()
            is_shared = holders(slots, public.persons[rows], filled.shape[1]) >= public.least
            weights = 1 + np.log((1 + len(texts)) / (1 + np.asarray(filled.sum(0)).ravel() * is_shared))
        mean = np.asarray(_unit_vectors(texts, column.encoder, weights).mean(0)).ravel()
        mean = np.where(is_shared, mean, 0.0)
        return cls(column.name, column.encoder, tuple(mean.tolist()), tuple(weights.tolist()))

    @property
    def width(self) -> int:
        return len(self.centre)

    @property
    def bounds(self) -> list[tuple[float, float]]:
        least = 0.0 if self.encoder is None else -1.0
        return [((least - centre) * self._length, (1 - centre) * self._length) for centre in self.centre]

    def encode(self, column: Texts, out: np.ndarray) -> None:
        vectors = _unit_vectors(column.values, self.encoder, np.array(self.weights))
        for first in range(0, len(out), _TEXTS_AT_ONCE):
            part = vectors[column.codes[first : first + _TEXTS_AT_ONCE]]
            dense = part.toarray() if self.encoder is None else part
            out[first : first + _TEXTS_AT_ONCE] = (dense - np.array(self.centre)) * self._length

    def agrees(self, originals: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        """A vector that points the same way lets an attacker recognise the text."""
        lengths = np.linalg.norm(originals, axis=-1) * np.linalg.norm(guesses, axis=-1)
        return (originals * guesses).sum(-1) > _SAME_TEXT * lengths

    def decode(self, x: np.ndarray) -> str:
        return "(free text)"

    @property
    def _length(self) -> float:
        return _DEVIATION * self.width**0.5


def _unit_vectors(texts: Sequence[str], encoder: str | None, weights: np.ndarray) -> Any:
    if encoder is not None:
        return sentences.embedded(texts, encoder)
    from sklearn.preprocessing import normalize  # slow to import

    return normalize(sentences.hashed(texts, len(weights)).multiply(weights).tocsr())


def note_on(encoding: TextEncoding) -> str:
    """What a report should say of such a column."""
    how = (
        "hashed n-grams of characters"
        if encoding.encoder is None
        else f"features from the frozen encoder {encoding.encoder}, whose pretraining data no ε covers"
    )
    return (
        f"Every method sees the text in {encoding.name!r} as {encoding.width:,} {how}. Inversion is scored on those. "
        "Whoever recovers them can recognise the text, and may be able to tell its words."
    )
