"""Events that join a few plain statements with "and". They often show what otherwise takes a classifier."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from accounting.testing.events import Event, rough_epsilon
from accounting.testing.features import Feature, parts
from accounting.testing.runs import Runs

_MOST_JOINED = 5


def conjunctions(first: Runs, second: Runs, delta: float, errors: float) -> Iterator[Event]:
    """For each side, ever longer ones, each with the statement added that promises most."""
    truths = [feature for feature in parts(first, second) if feature.truth]
    if len(truths) < 2:
        return
    tables = [np.column_stack([truth.read(runs) == 1 for truth in truths]) for runs in (first, second)]
    for likelier in (0, 1):
        more, fewer = tables[likelier], tables[1 - likelier]
        places: list[int] = []
        for _ in range(_MOST_JOINED):
            promises = rough_epsilon(more.sum(0), fewer.sum(0), len(first), delta, errors)
            if (best := int(np.argmax(promises))) in places:
                break
            places.append(best)
            more, fewer = more[more[:, best]], fewer[fewer[:, best]]
            joined = sorted((truths[place] for place in places), key=lambda truth: truth.name)
            text = " and ".join(truth.name for truth in joined)
            yield Event(text, partial(_all_hold, joined), likelier, float(promises[best]))


def _all_hold(truths: Sequence[Feature], runs: Runs) -> np.ndarray:
    return np.all([truth.read(runs) == 1 for truth in truths], axis=0)
