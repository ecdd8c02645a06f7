"""Telling two neighbours apart from outputs alone. It is crude, and it holds whatever is done after the noise."""

from collections.abc import Callable

import numpy as np
from scipy import special

from accounting.statistics import ROUNDING, epsilon_from_errors, rate_upper_limit
from attacks.audit.bounds import mu_from_errors
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.pairs import Pair
from attacks.audit.probe.subject import LEVEL, Subject
from attacks.audit.verdict import Finding

Score = Callable[[np.ndarray], np.ndarray]
_TRAINING_RUNS, _TEST_RUNS = 12, (64, 128, 256, 512, 1024)


def tell_apart(subject: Subject, declared: Declared, pair: Pair) -> Finding | None:
    """A finding if an attack on one step's output beats what the declared noise allows."""

    def sample(runs: int) -> list[np.ndarray]:
        batches = pair.planted, pair.without
        return [np.nan_to_num(subject.runs(b, runs, pair.canary.weights)).clip(-1e30, 1e30) for b in batches]

    fitted, held_out = sample(_TRAINING_RUNS), sample(_TRAINING_RUNS)
    scores = [_fit(view, most, *fitted) for view in _views(subject) for most in (1, 16, None)]
    score = max(scores, key=lambda score: _separation(*map(score, held_out)))
    inside, outside = map(score, held_out)
    if _separation(inside, outside) < (1 if declared.is_laplace else 1.5) * min(declared.allowance, 4):
        return None
    spreads = np.array([outside.std(), inside.std()]) + 0.05 * (inside.mean() - outside.mean())
    threshold = np.average([inside.mean(), outside.mean()], weights=spreads)
    errors, done = np.zeros(2), 0
    for runs in _TEST_RUNS:
        while done < runs:
            inside, outside = map(score, sample(16))
            errors, done = errors + np.array([(outside > threshold).sum(), (inside <= threshold).sum()]), done + 16
        limit = _strength(declared, rate_upper_limit(errors, runs, LEVEL))
        if limit > (1 + ROUNDING) * declared.allowance:
            best = special.expit(declared.allowance) if declared.is_laplace else special.ndtr(declared.allowance / 2)
            text = (
                f"One step's output gives away {pair.name}{subject.setting}: an attack was right in "
                f"{1 - errors.sum() / (2 * runs):.0%} of {2 * runs} runs, where the declared noise allows {best:.0%}."
            )
            return Finding(text, size=limit / declared.allowance)
        hoped = rate_upper_limit(errors * _TEST_RUNS[-1] / runs, _TEST_RUNS[-1], LEVEL)
        if _strength(declared, hoped) < declared.allowance:
            break
    return None


def _strength(declared: Declared, errors: np.ndarray) -> float:
    """The μ, or for Laplace noise the ε, that these two error rates take."""
    first, second = errors
    return float(epsilon_from_errors(first, second, 0) if declared.is_laplace else mu_from_errors(first, second))


def _views(subject: Subject) -> list[Score]:
    def log_lengths(outputs: np.ndarray) -> np.ndarray:
        parts = [slice(None), *subject.tensors.values()]
        return np.log(np.stack([np.linalg.norm(outputs[:, part], axis=1) for part in parts], 1) + 1e-30)

    return [lambda outputs: outputs, np.abs, lambda outputs: (outputs == 0).astype(float), log_lengths]


def _fit(view: Score, most: int | None, inside: np.ndarray, outside: np.ndarray) -> Score:
    """A linear score on the `most` features that differ most clearly."""
    inside, outside = view(inside), view(outside)
    gap = inside.mean(0) - outside.mean(0)
    spread = np.sqrt(inside.var(0) + outside.var(0)) + 0.02 * np.abs(gap) + 1e-100
    weights = gap / spread / spread
    if most is not None:
        weights[np.argsort(np.abs(gap) / spread)[:-most]] = 0
    return lambda outputs: view(outputs) @ weights


def _separation(inside: np.ndarray, outside: np.ndarray) -> float:
    return float(np.nan_to_num((inside.mean() - outside.mean()) / ((inside.std() + outside.std()) / 2 + 1e-100)))
