"""Attribute inference: one hidden category of a known record (Fredrikson et al., 2014)."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression


def attribute_prior(public: np.ndarray, values: np.ndarray, known: np.ndarray, count: int) -> np.ndarray:
    """The chance of each of `count` values, [records, count], from a logistic regression on public records.

    Args:
        public: All else that is known of the public records, the label included, [public records, features].
        values: Theirs, from 0. Every value also gets the chance of half a record, so that none is ruled out.
        known: The same features of the records that are asked about.
    """
    seen, chances = np.unique(values), np.zeros((len(known), count))
    chances[:, seen] = 1
    if len(seen) > 1:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # a rough prior is rough on both sides of the gap
            warnings.filterwarnings("ignore", "The number of unique classes")
            chances[:, seen] = LogisticRegression(max_iter=300).fit(public, values).predict_proba(known)
    chances += 0.5 / len(values)
    return chances / chances.sum(1, keepdims=True)


def likeliest_values(prior: np.ndarray, likelihoods: np.ndarray) -> np.ndarray:
    """For each record, the value v with the largest prior(v) · model(label | the record with v).

    Much of its accuracy is the prior's, so read it only beside that on non-members (Jayaraman and Evans, 2022).

    >>> likeliest_values(np.array([[0.6, 0.4], [0.9, 0.1]]), np.array([[0.2, 0.8], [0.2, 0.8]])).tolist()
    [1, 0]
    """
    return (prior * np.nan_to_num(likelihoods).clip(min=1e-300)).argmax(1)
