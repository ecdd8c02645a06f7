"""Tracing: which of some known records went into a sum or a mean, one for each class.

A class's vector is linear in who is a member. So all its candidates are fitted to it together, by ridge regression,
and each explains away the others' share. That is the Mahalanobis form of Homer et al.'s test (2008).
"""

import torch
from torch import Tensor
from torch.nn import functional

_RIDGE_FOR_MEANS, _RIDGE_FOR_TERMS, _RIDGE_FOR_QUIZ = 0.5, 0.08, 0.03
_ALTERNATIONS = 2
_TINY = 1e-30


def trace_means(outputs: Tensor, y: Tensor, means: Tensor) -> Tensor:
    """Scores [messages, candidates] from class means, near 1 for a member and near −1 for a non-member.

    Args:
        outputs: The candidates' features or logits, [candidates, width], under weights that are near the sender's.
        y: Their classes.
        means: Each message's, [messages, classes, width], with zeros for a class that it leaves out.

    >>> outputs, y = torch.eye(4), torch.zeros(4, dtype=torch.long)
    >>> trace_means(outputs, y, outputs[:2].mean(0)[None, None]) > 0
    tensor([[ True,  True, False, False]])
    """
    centres, held, counts = _centres(outputs, y, means.shape[1]), _held(y, means), torch.bincount(y)[y]
    gaps = (means - centres) * held[..., None]
    # Weights that differ from the sender's move all its classes alike. One class alone can't show that shift.
    gaps = gaps - gaps.sum(1, keepdim=True) / (held.sum(1)[:, None, None] + 1)
    fitted = counts * _fit_by_class((outputs - centres[y])[None], y, gaps, _RIDGE_FOR_MEANS)
    someone_is_in = 1 / (2.0 ** counts.clamp(max=30) - 1)
    return torch.where(held[:, y], fitted + someone_is_in, -2)


def nearest_outputs(versions: Tensor, y: Tensor, means: Tensor) -> Tensor:
    """For each message, which of the outputs' `versions` [count, candidates, width] has the nearest class means."""
    gaps = means[:, None] - _centres(versions, y, means.shape[1])
    return (gaps.square().sum(3) * _held(y, means)[:, None]).sum(2).nan_to_num(torch.inf).argmin(1)


def trace_quiz(products: Tensor, y: Tensor, sums: Tensor) -> Tensor:
    """The weight a_q of each candidate in a quiz, [messages, candidates], from sums Σ_j Σ_q b_j·a_q·products[j, q].

    It fits the quiz and the batch b in turn, starting from a batch of all the candidates.

    Args:
        products: J_j·∇loss_q for each pair of candidates, [candidates, candidates, width].
        y: Their classes. Record j adds to its own class's sum.
        sums: Each message's, [messages, classes, width], at any scale.
    """
    sums, classes = _of_unit_length(sums), y.unique()
    batch, wanted = _held(y, sums)[:, y] / torch.bincount(y)[y], sums[:, classes].flatten(1)
    belongs = (y == classes[:, None]).to(products.dtype)
    for turn in range(_ALTERNATIONS):
        effects = torch.tensordot(belongs * batch[:, None], products, 1).transpose(1, 2).flatten(2)
        quiz = _ridge(effects, wanted, _RIDGE_FOR_QUIZ * effects.square().sum(2).mean(1, keepdim=True))
        if turn + 1 < _ALTERNATIONS:
            batch = trace_sums((quiz @ products).transpose(0, 1), y, sums).clamp(min=0)
    return _largest_is_one(quiz)


def trace_sums(terms: Tensor, y: Tensor, sums: Tensor) -> Tensor:
    """The weight of each candidate's term, [messages, candidates, width], in its class's sum. The largest is 1."""
    return _largest_is_one(_fit_by_class(_of_unit_length(terms), y, _of_unit_length(sums), _RIDGE_FOR_TERMS))


def _fit_by_class(terms: Tensor, y: Tensor, sums: Tensor, ridge: float) -> Tensor:
    ridges = ridge * terms.square().mean((1, 2))[:, None] * torch.bincount(y)[y]
    if len(y) <= terms.shape[2]:  # with many small clients, one system for each class would take long
        return _solved((terms @ terms.mT) * (y == y[:, None]), ridges, (terms * sums[:, y]).sum(2))
    weights = sums.new_zeros(len(sums), len(y))
    for label in y.unique().tolist():
        own = y == label
        weights[:, own] = _ridge(terms[:, own], sums[:, label], ridges[:, own][:, :1])
    return weights


def _ridge(terms: Tensor, sums: Tensor, ridge: Tensor) -> Tensor:
    """The w that minimises ‖w·terms − sums‖² + ridge·‖w‖², from the smaller of its two linear systems."""
    if terms.shape[1] <= terms.shape[2]:
        return _solved(terms @ terms.mT, ridge, (terms @ sums[..., None])[..., 0])
    return (terms @ _solved(terms.mT @ terms, ridge, sums)[..., None])[..., 0]


def _solved(gram: Tensor, ridge: Tensor, wanted: Tensor) -> Tensor:
    gram.diagonal(dim1=1, dim2=2).add_(ridge + _TINY)
    return torch.linalg.solve_ex(gram, wanted[..., None])[0][..., 0].nan_to_num(0, 0, 0)


def _centres(outputs: Tensor, y: Tensor, classes: int) -> Tensor:
    totals = outputs.new_zeros(*outputs.shape[:-2], classes, outputs.shape[-1]).index_add_(-2, y, outputs)
    return totals / torch.bincount(y, minlength=classes).clamp(min=1)[:, None]


def _held(y: Tensor, vectors: Tensor) -> Tensor:
    """The classes that have both a vector and a candidate, [messages, classes]."""
    return (vectors != 0).any(2) & (torch.bincount(y, minlength=vectors.shape[1]) > 0)


def _of_unit_length(values: Tensor) -> Tensor:
    return functional.normalize(values.flatten(1), eps=_TINY).view_as(values)


def _largest_is_one(weights: Tensor) -> Tensor:
    return weights / weights.abs().amax(1, keepdim=True).clamp(min=_TINY)
