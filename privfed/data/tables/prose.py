"""Telling prose from categories that have long names."""

import re
from statistics import median

import numpy as np

from privfed.data.public_rows import LEAST_HOLDERS
from privfed.data.source import Categories

# Chinese, Japanese and Thai have no spaces, so two characters of theirs count as a word.
_UNSPACED = r"\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]*[^\W\d_{_UNSPACED}][^\s{_UNSPACED}]*")
_LEAST_WORDS, _FEW_VALUES, _MANY_VALUES, _LEAST_RARE_SHARE = 4, 20, 100, 0.25
_VALUES_TO_JUDGE_BY, _CHARACTERS_TO_JUDGE_BY = 200, 120


def is_wordy(column: Categories) -> bool:
    """Whether a column has many values, which typically run to several words."""
    if len(column.names) <= _FEW_VALUES:
        return False
    sample = column.names[:: -(-len(column.names) // _VALUES_TO_JUDGE_BY)]
    return median(len(_WORD.findall(name[:_CHARACTERS_TO_JUDGE_BY])) for name in sample) >= _LEAST_WORDS


def is_prose(column: Categories) -> bool:
    """Whether it is wordy, and no list of common values would account for its rows."""
    if not is_wordy(column):
        return False
    counts = np.sort(np.bincount(column.codes[column.codes >= 0]))
    common = counts[-_MANY_VALUES:]
    return bool(1 - common[common >= LEAST_HOLDERS].sum() / counts.sum() >= _LEAST_RARE_SHARE)
