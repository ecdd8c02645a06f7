"""The bounds against brute force: every way that a real loader can batch a few rows, and the ε of the outputs."""

from collections import Counter
from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy import optimize, special, stats

from accounting.pricing.training import Training

DELTA, NOISE = 0.02, 1.0
ERROR = 0.02  # of the numerical integral


def shuffled(remainder, keeps_order):
    def runs(rows, size, full_count, steps):
        whole = full_count // size
        count = -(-full_count // size) if remainder == "kept" else whole
        ends = [size * (batch + 1) for batch in range(count - 1)] + [size * count if remainder == "dropped" else None]
        cuts = list(zip(range(0, size * count, size), ends, strict=True))
        epochs = list({tuple(frozenset(order[a:b]) for a, b in cuts) for order in permutations(rows)})
        times = -(-steps // count)
        orders = ([epoch] * times for epoch in epochs) if keeps_order else product(epochs, repeat=times)
        return [sum(order, ())[:steps] for order in orders]

    return runs


def fixed_size(rows, size, full_count, steps):
    return list(product(combinations(rows, size), repeat=steps))


def balls_in_bins(rows, size, full_count, steps):
    count = full_count // size
    picks = product(range(count), repeat=len(rows))
    epochs = [tuple([r for r, at in zip(rows, pick, strict=True) if at == b] for b in range(count)) for pick in picks]
    return [sum(order, ())[:steps] for order in product(epochs, repeat=-(-steps // count))]


def poisson(rows, size, full_count, steps):
    coins = product(range(full_count // size), repeat=len(rows))
    return list(product([[r for r, coin in zip(rows, own, strict=True) if coin == 0] for own in coins], repeat=steps))


def law(runs, value):
    """The distinct series of noiseless sums, and their chances."""
    counts = Counter(tuple(sum(value(row, step) for row in batch) for step, batch in enumerate(run)) for run in runs)
    return np.array(list(counts), dtype=float), np.array(list(counts.values())) / len(runs)


def true_epsilon(first, second, noise):
    steps = first[0].shape[1]
    points = stats.qmc.Sobol(steps + 1, seed=0).random(2**13)
    draws = NOISE * (stats.laplace if noise == "laplace" else stats.norm).ppf(points[:, 1:])

    def log_density(x, means, chances):
        distances = np.abs(x[:, None] - means) / NOISE
        return special.logsumexp(-(distances if noise == "laplace" else distances**2 / 2).sum(2), 1, chances)

    def one_way(p, q):
        x = p[0][np.searchsorted(np.cumsum(p[1]), points[:, 0])] + draws
        loss = log_density(x, *p) - log_density(x, *q)

        def excess(epsilon):
            return np.maximum(0, -np.expm1(epsilon - loss)).mean() - DELTA

        return optimize.brentq(excess, 0, 200) if excess(0) > 0 else 0

    return max(one_way(first, second), one_way(second, first))


def worst_epsilon(loader, count, size, steps, neighbours, rows, noise):
    """Over data in which the person's rows pull one way, and the others stay, oppose them, or turn at some steps."""
    everyone = loader(range(count), size, count, steps)
    without = loader(range(rows, count), size, count, steps) if neighbours == "add-remove" else everyone
    other_value = -1 if neighbours == "replace-one" else 0
    patterns = [(0,), (-1,), (-1, 1), (-1, -1, 1)]

    def values(own, pattern):
        return lambda row, step: own if row < rows else pattern[step % len(pattern)]

    return max(
        true_epsilon(law(everyone, values(1, pattern)), law(without, values(other_value, pattern)), noise)
        for pattern in patterns
    )


def check(loader, sampler, count, size, steps, neighbours, rows=1, noise="gaussian"):
    true = worst_epsilon(loader, count, size, steps, neighbours, rows, noise)
    found = Training(size / count, NOISE, steps, sampler, neighbours, rows, noise).epsilon_range(DELTA)
    assert found.lower <= true * (1 + ERROR)
    assert found.upper >= true * (1 - ERROR)
    return true, found


@pytest.mark.parametrize(
    ("remainder", "keeps_order", "count", "steps", "neighbours", "rows", "noise"),
    [
        ("dropped", False, 5, 3, "add-remove", 1, "gaussian"),
        ("dropped", True, 5, 4, "zero-out", 1, "gaussian"),
        ("kept", False, 4, 2, "add-remove", 1, "gaussian"),
        ("kept", True, 5, 4, "replace-one", 1, "laplace"),
        ("joined", True, 5, 2, "add-remove", 1, "laplace"),
        ("kept", False, 6, 3, "zero-out", 2, "gaussian"),
        ("dropped", False, 6, 1, "replace-one", 1, "gaussian"),
    ],
)
def test_shuffling(remainder, keeps_order, count, steps, neighbours, rows, noise):
    true, found = check(shuffled(remainder, keeps_order), "shuffle", count, 2, steps, neighbours, rows, noise)
    assert found.lower > true / 3


def test_the_price_of_a_zeroed_row_is_too_low_for_an_added_one():
    true = worst_epsilon(shuffled("kept", False), 4, 2, 2, "add-remove", 1, "gaussian")
    assert true > 2 * Training(0.5, NOISE, 2, "shuffle", "zero-out").epsilon_range(DELTA).upper


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("neighbours", ["add-remove", "replace-one", "zero-out"])
def test_fixed_size_batches_reach_their_lower_bound(neighbours, noise):
    true, found = check(fixed_size, "fixed-size", 5, 2, 2, neighbours, noise=noise)
    assert found.lower >= true * (1 - ERROR) or neighbours != "add-remove"
    assert found.upper <= 1.15 * true


@pytest.mark.parametrize("neighbours", ["add-remove", "replace-one", "zero-out"])
def test_fixed_size_batches_with_several_rows_for_a_person(neighbours):
    check(fixed_size, "fixed-size", 5, 2, 2, neighbours, rows=2)


@pytest.mark.parametrize(
    ("steps", "neighbours", "rows", "noise"),
    [
        (2, "add-remove", 1, "gaussian"),
        (4, "zero-out", 1, "laplace"),
        (3, "replace-one", 1, "gaussian"),
        (3, "add-remove", 2, "gaussian"),
    ],
)
def test_balls_in_bins(steps, neighbours, rows, noise):
    true, found = check(balls_in_bins, "balls-in-bins", 3, 1, steps, neighbours, rows, noise)
    assert found.lower > 0.6 * true


def test_poisson_sampling_with_laplace_noise_on_a_persons_replaced_rows():
    true, found = check(poisson, "poisson", 3, 1, 2, "replace-one", 2, "laplace")
    assert found[:2] == pytest.approx((true, true), rel=ERROR)


def test_laplace_noise_leaks_most_when_a_row_is_all_on_one_coordinate():
    priced = Training(0.5, NOISE, 1, noise="laplace").epsilon_range(DELTA).upper
    nobody = np.zeros((1, 2)), np.ones(1)
    found = [
        true_epsilon((np.array([[0, 0], [share, 1 - share]]), np.full(2, 0.5)), nobody, "laplace")
        for share in (1, 0.8, 0.5)
    ]
    assert priced == pytest.approx(found[0], rel=ERROR)
    assert found[0] > found[1] > found[2]


@pytest.mark.sweep
@pytest.mark.parametrize("neighbours", ["add-remove", "replace-one", "zero-out"])
@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
@pytest.mark.parametrize("rows", [1, 2])
def test_every_reading_of_every_sampler(neighbours, noise, rows):
    for steps in (1, 3, 4):
        for remainder, keeps_order, count in product(("dropped", "kept", "joined"), (False, True), (4, 5)):
            if count - rows >= 4 or remainder != "dropped" or neighbours != "add-remove":
                check(shuffled(remainder, keeps_order), "shuffle", count, 2, steps, neighbours, rows, noise)
        check(fixed_size, "fixed-size", 4, 1, steps, neighbours, rows, noise)
        check(fixed_size, "fixed-size", 5, 3, min(steps, 3), neighbours, rows, noise)
        check(balls_in_bins, "balls-in-bins", 3, 1, steps, neighbours, rows, noise)
