"""The public, private and test parts of a data set."""

from dataclasses import dataclass

import numpy as np

from privfed.errors import InputError

_PUBLIC_SHARE, _PUBLIC_SHARE_OF_SMALL_DATA, _ENOUGH_PUBLIC = 0.1, 0.2, 100
_LEAST = {"public": 2, "private": 4, "test": 2}


@dataclass(frozen=True)
class Splits:
    """Row numbers. Public rows fit scalers and pretrained parts, and are never dealt to clients or tested on."""

    public: np.ndarray
    private: np.ndarray
    test: np.ndarray


def split(
    labels: np.ndarray,
    is_test: np.ndarray | None,
    test_share: float,
    public_share: float | None,
    generator: np.random.Generator,
) -> Splits:
    """Stratified by class, and blind to the features."""
    rows = generator.permutation(len(labels))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    total = len(rows) if is_test is None else np.count_nonzero(~is_test)
    if public_share is None:
        public_share = min(max(_PUBLIC_SHARE, _ENOUGH_PUBLIC / total), _PUBLIC_SHARE_OF_SMALL_DATA)
    in_test = _evenly(len(rows), round(test_share * total)) if is_test is None else is_test[rows]
    rest = rows[~in_test]
    in_public = _evenly(len(rest), round(public_share * total))
    parts = {"public": rest[in_public], "private": rest[~in_public], "test": rows[in_test]}
    for name, part in parts.items():
        if len(part) < _LEAST[name]:
            raise InputError(
                f"data: {len(labels)} rows leave {len(part)} for the {name} split, which needs {_LEAST[name]}. "
                "Give more rows, or change test_share and public_share"
            )
    return Splits(**{name: np.sort(part) for name, part in parts.items()})


def _evenly(total: int, count: int) -> np.ndarray:
    chosen = np.zeros(total, dtype=bool)
    count = min(count, total)
    chosen[((np.arange(count) + 0.5) * total / max(count, 1)).astype(int)] = True
    return chosen
