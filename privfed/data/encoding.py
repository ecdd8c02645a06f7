"""From raw features to model inputs and back. Everything here is declared, or fitted on the public split alone."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from privfed.data.public_rows import PublicRows, holders
from privfed.data.source import Categories, Column, Decimal, Images, Matching, Numbers, Texts
from privfed.data.tables.spelling import key_of
from privfed.data.text_encoding import TextEncoding

MOST_DEVIATIONS = 5.0
MOST_CATEGORIES = 100
MISSING_TEXT, OTHER_TEXT = "(missing)", "(other)"


@dataclass(frozen=True)
class ImageEncoding:
    """The scaling of pixels, which lie between `low` and `high`, by the public split's mean and deviation."""

    low: float
    high: float
    mean: float
    deviation: float
    kind: Literal["images"] = "images"

    @classmethod
    def fit(cls, images: Images, public: np.ndarray) -> "ImageEncoding":
        pixels = images.pixels[public].astype(np.float64)
        low, high = images.value_range or (float(pixels.min()), float(pixels.max()))
        return cls(low, high if high > low else low + 1, float(pixels.mean()), float(pixels.std()) or 1.0)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._standardise(np.array(self.low)), self._standardise(np.array(self.high))

    def encode(self, pixels: np.ndarray) -> np.ndarray:
        span = self.high - self.low
        with np.errstate(over="ignore"):
            values = np.array(pixels, dtype=np.float32, order="C")
        return self._standardise(values.clip(self.low - span, self.high + span, out=values))

    def decode(self, x: np.ndarray) -> np.ndarray:
        """Pixels from 0 to 1."""
        return ((x * self.deviation + self.mean - self.low) / (self.high - self.low)).clip(0, 1)

    def _standardise(self, values: np.ndarray) -> np.ndarray:
        values = values.astype(np.float32, copy=False)
        values -= self.mean
        values /= self.deviation
        return values


@dataclass(frozen=True)
class FeatureEncoding:
    """A front end's features, which have no picture. `low` and `high` are the public split's."""

    low: float
    high: float
    # How they were made: the images' encoding and shape, the front end's name and size, and what was subtracted.
    pixels: ImageEncoding | None = None
    image_shape: tuple[int, ...] = ()
    front_end: str | None = None
    front_end_size: int | None = None
    centre: tuple[float, ...] = field(default=(), repr=False)
    kind: Literal["features"] = "features"

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.low, np.float32), np.array(max(self.high, self.low + 1), np.float32)


@dataclass(frozen=True)
class NumberEncoding:
    """The encoding of a numeric column, standardised and clamped.

    A missing value is the centre, with a flag if public rows have missing values.
    """

    name: str
    centre: float
    scale: float
    flags_missing: bool
    reach: float = MOST_DEVIATIONS
    decimal: Decimal | None = field(default=None, compare=False)
    unit: str | None = field(default=None, compare=False)
    kind: Literal["number"] = "number"

    @classmethod
    def fit(cls, column: Numbers, public: PublicRows) -> "NumberEncoding":
        return replace(cls._scaling(column, public), decimal=column.decimal, unit=column.unit)

    @classmethod
    def _scaling(cls, column: Numbers, public: PublicRows) -> "NumberEncoding":
        values = column.values[public.rows]
        present = np.sort(values[~np.isnan(values)]).clip(-1e150, 1e150)
        if column.bounds is not None:
            low, high = column.bounds
            # A column that is spread evenly between its bounds gets a deviation of 1.
            return cls(column.name, (low + high) / 2, (high - low) / 12**0.5, len(present) < len(values), 3**0.5)
        if not len(present):
            return cls(column.name, 0.0, 1.0, True)
        if public.least > 1 and (rough := _rough_scaling(values.clip(-1e150, 1e150), public)):
            return cls(column.name, *rough, len(present) < len(values))
        # Pulling in the extremes keeps one slip among the public rows from flattening the column.
        tail = max(1, len(present) // 200) if len(present) >= 10 else 0
        calm = present.clip(present[tail], present[-1 - tail])
        scale = float(calm.std() if np.ptp(calm) else present.std() if np.ptp(present) else 1.0)
        return cls(column.name, float(calm.mean()), scale or 1.0, len(present) < len(values))

    @property
    def width(self) -> int:
        return 1 + self.flags_missing

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(-self.reach, self.reach), (0.0, 1.0)][: self.width]

    def encode(self, column: Numbers, out: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            scaled = (column.values - self.centre) / self.scale
        out[:, 0] = np.nan_to_num(scaled.clip(-self.reach, self.reach))
        if self.flags_missing:
            out[:, 1] = np.isnan(column.values)

    def agrees(self, originals: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        return (np.abs(originals - guesses) <= np.array([0.1, 0.5])[: self.width]).all(-1)

    def decode(self, x: np.ndarray) -> str:
        if self.flags_missing and x[1] > 0.5:
            return MISSING_TEXT
        places = max(0, 2 - int(np.floor(np.log10(self.scale))))
        return f"{round(float(x[0]) * self.scale + self.centre, places) + 0.0:.10g}"


@dataclass(frozen=True)
class CategoryEncoding:
    """The encoding of a column of names: one-hot over the public rows' categories, missing values and all others."""

    name: str
    vocabulary: tuple[str, ...]
    matching: Matching = "exact"
    kind: Literal["category"] = "category"

    @classmethod
    def fit(cls, column: Categories, public: PublicRows) -> "CategoryEncoding":
        if column.declared:
            return cls(column.name, column.names[: column.declared], column.matching)
        codes = column.codes[public.rows]
        counts = np.bincount(codes[codes >= 0], minlength=len(column.names))
        counts[holders(codes, public.persons, len(counts)) < public.least] = 0
        common = np.argsort(-counts, kind="stable")[: min(MOST_CATEGORIES, np.count_nonzero(counts))]
        return cls(column.name, tuple(column.names[code] for code in np.sort(common)), column.matching)

    @property
    def width(self) -> int:
        return len(self.vocabulary) + 2

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return [(0.0, 1.0)] * self.width

    def encode(self, column: Categories, out: np.ndarray) -> None:
        slots = {key_of(name, self.matching): slot for slot, name in enumerate(self.vocabulary)}
        keys = (key_of(name, self.matching) for name in column.names)
        lookup = np.array([*(slots.get(key, self.width - 1) for key in keys), self.width - 2])
        out[np.arange(len(out)), lookup[column.codes]] = 1

    def agrees(self, originals: np.ndarray, guesses: np.ndarray) -> np.ndarray:
        return originals.argmax(-1) == guesses.argmax(-1)

    def decode(self, x: np.ndarray) -> str:
        return (*self.vocabulary, MISSING_TEXT, OTHER_TEXT)[int(x.argmax())]


@dataclass(frozen=True)
class TableEncoding:
    """The encoding of a table's row as one vector, column by column."""

    columns: tuple[NumberEncoding | CategoryEncoding | TextEncoding, ...]
    kind: Literal["table"] = "table"

    @classmethod
    def fit(cls, columns: list[Column], public: PublicRows) -> "TableEncoding":
        return cls(tuple(_fitted(column, public) for column in columns))

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        low, high = np.array([pair for column in self.columns for pair in column.bounds], dtype=np.float32).T
        return low, high

    @property
    def one_hot(self) -> dict[str, tuple[int, int]]:
        """For each column of categories, its first input and the one after its last."""
        ends = zip(self.columns, np.cumsum([column.width for column in self.columns]).tolist(), strict=True)
        return {column.name: (end - column.width, end) for column, end in ends if isinstance(column, CategoryEncoding)}

    def encode(self, columns: list[Column], rows: int) -> np.ndarray:
        x = np.zeros((rows, self.width), dtype=np.float32)
        for encoding, column, out in zip(self.columns, columns, self._split(x), strict=True):
            encoding.encode(column, out)  # type: ignore[arg-type]  # fit() paired them by kind
        return x

    def decode(self, row: np.ndarray) -> list[str]:
        """One row's values, in the user's units and names."""
        return [column.decode(part) for column, part in zip(self.columns, self._split(row), strict=True)]

    def agreement_by_column(self, originals: np.ndarray, guesses: np.ndarray) -> list[float]:
        """The share of values that are right: the same category, or a number within a tenth of a deviation."""
        parts = zip(self.columns, self._split(originals), self._split(guesses), strict=True)
        return [float(column.agrees(original, guess).mean()) for column, original, guess in parts]

    def _split(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, np.cumsum([column.width for column in self.columns])[:-1], axis=-1)


def _rough_scaling(values: np.ndarray, public: PublicRows) -> tuple[float, float] | None:
    """A centre and a power of ten, if so few persons differ from the usual value that a mean would give theirs away."""
    is_known = ~np.isnan(values)
    distinct, counts = np.unique(values[is_known], return_counts=True)
    usual = float(distinct[counts.argmax()])
    centre = usual if public.are_enough(values == usual) else 0.0
    if public.are_enough(is_known & (values != centre)):
        return None
    return centre, 10.0 ** round(math.log10(np.abs(distinct - centre).max() or 1))


def _fitted(column: Column, public: PublicRows) -> NumberEncoding | CategoryEncoding | TextEncoding:
    if isinstance(column, Numbers):
        return NumberEncoding.fit(column, public)
    return TextEncoding.fit(column, public) if isinstance(column, Texts) else CategoryEncoding.fit(column, public)
