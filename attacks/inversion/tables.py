"""Gradient matching for the rows of a table (TabLeak; Vero et al., 2023)."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from attacks.inversion.matching import Reconstruction, minimise

_LEARNING_RATE = 0.06
_SLOWS_AFTER = 0.7
_LARGEST_LOGIT = 30.0
_LEAST_PLACE = 0.05  # a sigmoid that starts nearer to its end barely moves
_SAME_NUMBER = 0.01  # of its range


@dataclass(frozen=True)
class RowLayout:
    """What is public about an encoded row. Every input outside the `one_hot` spans is a number.

    Attributes:
        one_hot: For each column of categories, its first input and the one after its last.
        low: Each input's least value, [width], and `high` its greatest.
        mean: Each input's mean on public rows.
    """

    one_hot: tuple[tuple[int, int], ...]
    low: Tensor
    high: Tensor
    mean: Tensor

    @property
    def spans(self) -> Tensor:
        """[width, columns of categories], which is 1 where the input belongs to the column."""
        spans = self.low.new_zeros(len(self.low), len(self.one_hot))
        for column, (first, end) in enumerate(self.one_hot):
            spans[first:end, column] = 1
        return spans

    def rounded(self, rows: Tensor) -> Tensor:
        """The rows with the largest entry of each span as its category."""
        rows = rows.clone()
        for first, end in self.one_hot:
            span = rows[..., first:end]
            span.copy_(torch.zeros_like(span).scatter(-1, span.argmax(-1, keepdim=True), 1))
        return rows


def invert_table(
    mismatch: Callable[[Tensor], Tensor], layout: RowLayout, labels: Tensor, noise: Tensor, steps: int = 600
) -> Reconstruction:
    """Search for batches of a table's rows, many at once (TabLeak; Vero et al., 2023).

    Each category is a softmax and each number a sigmoid of free values, so the search stays among mixtures of real
    rows. Its restarts are pooled by their median, in which their separate errors cancel.

    Args:
        mismatch: Maps rows [targets × restarts, batch, width] to a loss for each, with a target's restarts adjacent.
        layout: Where a row has its columns.
        labels: [targets, batch]. Only rows with the same label are pooled.
        noise: The start, uniform from 0 to 1, [targets, restarts, batch, width].
        steps: The number of Adam's steps.

    Returns:
        For each target, the pooled rows, and the loss of its best restart.
    """
    spans, reach = layout.spans, layout.high - layout.low
    is_number = spans.sum(1) == 0

    def decoded(free: Tensor) -> Tensor:
        odds = free.exp()
        shares = odds / (odds @ spans @ spans.T + is_number)
        return torch.where(is_number, layout.low + reach * free.sigmoid(), shares)

    centre = ((layout.mean - layout.low) / reach.clamp(min=1e-30)).logit(_LEAST_PLACE) * is_number
    found = minimise(
        lambda free: mismatch(decoded(free)),
        (centre + noise - 0.5).flatten(0, 1),
        (-_LARGEST_LOGIT, _LARGEST_LOGIT),
        steps,
        learning_rate=_LEARNING_RATE,
        slows_after=(_SLOWS_AFTER,),
    )
    rows, losses = decoded(found.inputs).view(noise.shape), found.matching_loss.view(noise.shape[:2])
    pooled = [_pooled(own, int(loss.argmin()), y, layout) for own, loss, y in zip(rows, losses, labels, strict=True)]
    return Reconstruction(torch.stack(pooled), losses.amin(1), found.met_nan.view(losses.shape).any(1))


def _pooled(restarts: Tensor, best: int, labels: Tensor, layout: RowLayout) -> Tensor:
    """The median of [restarts, batch, width], once each has its rows in the order that agrees most with the best."""
    rounded, is_number = layout.rounded(restarts), layout.spans.sum(1) == 0
    tolerance, aligned = _SAME_NUMBER * (layout.high - layout.low), []
    for rows, own in zip(restarts, rounded, strict=True):
        same_numbers = torch.stack([((own - row).abs() <= tolerance)[:, is_number].sum(1) for row in rounded[best]])
        agreement = same_numbers + rounded[best][:, ~is_number] @ own[:, ~is_number].T
        agreement -= (labels[:, None] != labels) * agreement.sum().add(1)
        aligned.append(rows[linear_sum_assignment(agreement.cpu().numpy(), maximize=True)[1]])
    return layout.rounded(torch.stack(aligned).quantile(0.5, dim=0))
