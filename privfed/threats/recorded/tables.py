"""The columns of a table, as encoded candidates show them, and how many of their values a guess has right."""

import torch
from torch import Tensor

from attacks.inversion import RowLayout
from privfed.threats.recorded.files import CandidateRecords

_SAME_NUMBER = 0.1  # of a deviation


def layout_of(known: CandidateRecords | None, bounds: tuple[float, float]) -> RowLayout | None:
    """The layout of candidates that are rows with one-hot columns. Marked members have no say in its means."""
    if known is None or known.x.dim() != 2 or not (one_hot := one_hot_spans(known.x)):
        return None
    low, high = (torch.where(_is_binary(known.x), float(flag), bound) for flag, bound in enumerate(bounds))
    others = known.x if known.members is None else known.x[~known.members]
    return RowLayout(one_hot, low, high, others.mean(0) if len(others) else (low + high) / 2)


def one_hot_spans(x: Tensor) -> tuple[tuple[int, int], ...]:
    """The runs of inputs in which every row has a single 1 among zeros. Unused inputs join the run before them.

    >>> one_hot_spans(torch.tensor([[0.3, 1, 1, 0, 0, 0, 1], [2.0, 0, 0, 1, 0, 1, 0]]))
    ((2, 5), (5, 7))
    """
    is_binary, spans, first = _is_binary(x).tolist(), [], 0
    while first < len(is_binary):
        end, ones = first, torch.zeros(len(x))
        while end < len(is_binary) and is_binary[end] and (ones + x[:, end]).max() <= 1:
            end, ones = end + 1, ones + x[:, end]
        if is_span := end - first > 1 and bool(ones.all()):
            spans.append((first, end))
        first = end if is_span else first + 1
    return tuple(spans)


def typical_row(layout: RowLayout, rows: Tensor) -> Tensor:
    """The commonest categories, and the median of each number."""
    return torch.where(layout.spans.any(1), layout.rounded(rows.mean(0)), rows.median(0).values)


def share_right(layout: RowLayout, originals: Tensor, guesses: Tensor, candidates: Tensor) -> float:
    """Of the values of paired rows: the same category, or a number within a tenth of the candidates' deviation."""
    tolerance = torch.where(_is_binary(candidates), 0.5, _SAME_NUMBER * candidates.std(0, correction=0))
    numbers = ((originals - guesses).abs() <= tolerance)[:, ~layout.spans.any(1)]
    categories = (layout.rounded(originals) * layout.rounded(guesses)) @ layout.spans
    return float(torch.cat([numbers, categories], 1).mean())


def _is_binary(x: Tensor) -> Tensor:
    return ((x == 0) | (x == 1)).all(0)
