"""Metrics of predicted probabilities. Their values are scikit-learn's, where it has them."""

import numpy as np

from privfed.tasks.estimate import Estimate, least_error_of_share

_BINS = 10


def auroc(scores: np.ndarray, is_positive: np.ndarray) -> Estimate:
    """The area under the ROC curve, with the influence of DeLong et al. (1988)."""
    from sklearn.metrics import auc, roc_curve  # slow to import. roc_auc_score takes three times as long as these

    value, level = float(auc(*roc_curve(is_positive, scores)[:2])), np.unique(scores, return_inverse=True)[1]
    positives, negatives = int(is_positive.sum()), int((~is_positive).sum())

    def share_below(chosen: np.ndarray) -> np.ndarray:
        """For each record, the share of the chosen that score less. A tie counts half."""
        counts = np.bincount(level, chosen)
        return ((counts.cumsum() - counts / 2) / chosen.sum())[level]

    beaten, beating = share_below(~is_positive), share_below(is_positive)
    influence = np.where(is_positive, (beaten - value) / positives, (1 - beating - value) / negatives)
    return Estimate(value, influence, least_error_of_share(min(positives, negatives)) / 2)


def auprc(scores: np.ndarray, is_positive: np.ndarray) -> Estimate:
    """The average precision. A record moves it by its own precision, and by that of each positive below it."""
    from sklearn.metrics import average_precision_score

    value, positives = float(average_precision_score(is_positive, scores)), int(is_positive.sum())
    level = np.unique(-scores, return_inverse=True)[1]
    found, above = np.bincount(level, is_positive), np.bincount(level).cumsum()
    precision = found.cumsum() / above

    def at_or_below(values: np.ndarray) -> np.ndarray:
        return (found * values / above)[::-1].cumsum()[::-1][level]

    influence = np.where(is_positive, precision[level] - value + at_or_below(1 - precision), -at_or_below(precision))
    return Estimate(value, influence / positives, least_error_of_share(positives))


def calibration_error(chances: np.ndarray, outcomes: np.ndarray) -> Estimate:
    """The mean gap between predicted chance and observed share, over ten bins of equal width."""
    bins, gaps = np.minimum((chances * _BINS).astype(int), _BINS - 1), outcomes - chances
    return Estimate.mean(np.sign(np.bincount(bins, gaps))[bins] * gaps)
