"""Two forms of the sparse vector technique that claim ε = 1, put to the test: python examples/above_threshold.py"""

from accounting.testing import assert_private


def sound(queries, rng):
    """The place of the first answer above a threshold."""
    threshold = 1 + rng.laplace(0, 2)
    return next((place for place, answer in enumerate(queries) if answer + rng.laplace(0, 4) >= threshold), None)


def broken(queries, rng):
    """Adds no noise to the answers, and does not stop at the first."""
    threshold = 1 + rng.laplace(0, 2)
    return [answer >= threshold for answer in queries]


for mechanism in (sound, broken):
    try:
        assert_private(mechanism, epsilon=1, relation="queries")
        print(f"{mechanism.__name__}: not refuted")
    except AssertionError as failure:
        print(f"{mechanism.__name__}: {failure}")
