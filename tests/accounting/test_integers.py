"""Secure sums of whole numbers. The reference values are from Google's distributed_dp."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import linalg, special, stats

from accounting import (
    Event,
    Guarantee,
    InvalidValueError,
    Mechanism,
    OutsidePlanError,
    Plan,
    Release,
    Risk,
    Stage,
    Tape,
    calibrate_for_person,
    calibrate_plan,
    compose,
)
from accounting.cycle import Cycle
from accounting.integers.modular import centred, wrapped
from accounting.integers.rotation import Rotation
from accounting.integers.rounding import rounded, rounded_norm
from accounting.integers.skellam import Skellam
from accounting.mechanisms.integers import Lattice
from accounting.noise.stream import NoiseStream
from accounting.pricing.curves import EPSILONS, poisson_curve, unsampled_curve
from accounting.pricing.groups import group_epsilon
from accounting.pricing.mixtures import Profile
from accounting.pricing.samplers.poisson import poisson_range
from accounting.pricing.samplers.ranges import unsampled_epsilon
from accounting.pricing.skellam import skellam_rdp
from accounting.streams import Streams
from attacks.audit.curve import has_curve


def plan(bits=16, size=8192, clients=20, z=4.722, steps=10, rate=1.0, **more):
    noise = Skellam(clients, colluders=0, bits=bits, dimension=size)
    return Plan.repeated("sum", sample_rate=rate, steps=steps, noise_multiplier=z, noise=noise, **more)


def log_masses(variance, reach):
    """On −reach…reach, by Miller's recurrence for Bessel functions, which stays exact far into the tails."""
    ratios = [0.0]
    for k in range(reach + 200 + int(10 * math.sqrt(variance)), 0, -1):
        ratios.append(1 / (2 * k / variance + ratios[-1]))
    half = np.r_[0, np.cumsum(np.log(ratios[:0:-1]))[:reach]] + math.log(special.ive(0, variance))
    return np.r_[half[:0:-1], half]


def exact_rdp(order, shift, variance):
    logs = log_masses(variance, int(40 * math.sqrt(variance) + 30 * order * shift) + 200)
    return special.logsumexp(order * logs[:-shift] + (1 - order) * logs[shift:]) / (order - 1)


@pytest.mark.parametrize(
    ("order", "shift", "variance", "bound", "exact"),
    [(2, 1, 4, 0.390625, 0.2457213156), (8, 3, 25, 1.5012, 1.2647703719), (16, 10, 400, 2.0049375, 1.933989857)],
)
def test_the_bound_and_the_exact_divergence_match_the_reference(order, shift, variance, bound, exact):
    assert skellam_rdp(np.array([order]), variance, shift, shift)[0] == pytest.approx(bound, abs=1e-9)
    assert exact_rdp(order, shift, variance) == pytest.approx(exact, abs=1e-8)


@pytest.mark.parametrize("variance", [0.05, 1, 9, 400, 10_000])
def test_the_bound_is_above_the_exact_divergence(variance):
    for shifts in ([1], [7], [1, 1, 1, 1], [5, 2, 1]):
        for order in (1.5, 2, 3.3, 8, 40):
            bound = skellam_rdp(np.array([order]), variance, math.hypot(*shifts), sum(shifts))[0]
            assert sum(exact_rdp(order, shift, variance) for shift in shifts) <= bound


@pytest.mark.parametrize(
    ("bits", "steps", "norm", "epsilon"),
    [
        (8, 6.752834, 46.320713, 31.275458),
        (10, 27.073394, 53.416261, 6.579930),
        (12, 108.309071, 118.035668, 3.304649),
        (16, 1732.961605, 1734.065206, 3.010335),
    ],
)
def test_rounding_raises_epsilon_as_in_the_reference(bits, steps, norm, epsilon):
    (event,) = plan(bits).events
    assert (plan(bits).stages[0].process.steps(4.722), event.skellam[0]) == pytest.approx((steps, norm), abs=1e-5)
    assert compose([event]) == (pytest.approx(epsilon, abs=1e-5), None)


def test_calibration_comes_after_the_rounding_and_a_narrow_width_has_a_least_epsilon():
    wide, narrow = (calibrate_plan(plan(bits, z=1), 3) for bits in (16, 12))
    assert 4.722 < wide.stages[0].noise_multiplier < 4.74 < 5.2 < narrow.stages[0].noise_multiplier
    assert all(2.999 < compose(own.events).rdp <= 3 for own in (wide, narrow))
    with pytest.raises(InvalidValueError, match=r"no amount of noise gives an RDP ε below 30\.\d"):
        calibrate_plan(plan(8), 3)
    for bits in (6, 10, 32):
        costs = [compose(plan(bits, z=z).events).rdp for z in (0, *np.geomspace(1e-3, 1e9, 40))]
        assert costs[0] == math.inf
        assert np.all(np.diff(costs[1:]) <= 1e-9)


def test_sampling_earns_nothing_and_a_cycle_pays_for_its_turns():
    assert plan(rate=0.01).events == plan().events == plan(steps=50, rate=0.2, sampler=Cycle(5)).events
    assert len(Plan((*plan(12).stages, replace(plan().stages[0], releases=(Release("b", 4.722),)))).events) == 2


def test_no_gaussian_figure_is_shown():
    own = plan(10)
    guarantee = Guarantee.of_plans([own], unit="client", delta=1e-5, covers=["releases"])
    assert (guarantee.epsilon_pld, "PLD" in guarantee.describe()) == (None, False)
    assert poisson_range(own.events, 1e-5)[:2] == (0, guarantee.epsilon)
    assert not has_curve(own.events)
    gaussian = Risk.of_events([replace(own.events[0], skellam=())])
    assert gaussian.caught_at_1_percent + 0.05 < Risk.of_plans([own]).caught_at_1_percent < 1
    with pytest.raises(InvalidValueError, match="only RDP"):
        Profile(own.events)


@pytest.mark.parametrize(("shift", "variance"), [(1, 0.5), (1, 4), (3, 25)])
@pytest.mark.parametrize(("units", "replaced"), [(1, False), (1, True), (2, True)])
def test_every_curve_is_above_the_exact_one(shift, variance, units, replaced):
    events, moved = (Event(1, math.sqrt(variance) / shift, skellam=(shift, shift)),), units * (1 + replaced)
    masses = np.exp(log_masses(variance, 300))
    exact = (masses[: -moved * shift] - np.exp(EPSILONS[:, None]) * masses[moved * shift :]).clip(0).sum(1)
    for curve in (poisson_curve(events, units, replaced), unsampled_curve(events, moved)):
        assert np.all(exact <= curve + 1e-12)
    assert np.interp(unsampled_epsilon(events, 1e-5, moved), EPSILONS, exact) <= 1e-5


def test_a_person_pays_for_a_client_that_is_replaced():
    (own,) = calibrate_for_person([plan(14, z=1)], 3, units=1, replaced=True)
    assert unsampled_epsilon(own.events, 1e-5, 2) <= group_epsilon([own], 1e-5, 1, replaced=True) <= 3
    assert Risk.of_plans([own], replaced=True).advantage > Risk.of_plans([own]).advantage
    with pytest.raises(InvalidValueError, match="Raise bits"):
        calibrate_for_person([plan(11)], 3, units=1, replaced=True)


@pytest.mark.parametrize("size", [1, 5, 64, 200, 8192])
def test_the_rotation_is_hadamards_and_is_undone(size):
    rows, rotation = np.random.default_rng(1).normal(size=(3, size)), Rotation(size, np.random.default_rng(2))
    assert np.allclose(rotation.undo(rotation.apply(rows)), rows)
    assert np.allclose(np.linalg.norm(rotation.apply(rows), axis=1), np.linalg.norm(rows, axis=1))
    if size == 200:
        basis = rotation.apply(np.eye(size))
        assert np.allclose(basis * np.sign(basis[:, :1]), linalg.hadamard(256)[:size] / 16)


def test_a_rounded_vector_never_passes_its_bound():
    coins, halves = np.random.default_rng(0), np.full(16, 2.5)
    tries = np.array([rounded(halves, 10, coins) for _ in range(500)])
    assert set(tries.ravel()) == {2, 3}
    assert 10 < np.linalg.norm(tries, axis=1).max() <= rounded_norm(10, 16) < 3 * 4
    assert np.linalg.norm(rounded(1e30 * halves, 10, coins)) <= rounded_norm(10, 16)
    assert not any(rounded(value * halves, 10, coins).any() for value in (0, np.nan, np.inf))
    small = np.mean([rounded(np.full(64, 0.1), 10, coins) for _ in range(200)])
    assert small == pytest.approx(0.1, abs=0.01)


def test_the_honest_shares_add_up_to_skellam_noise_of_the_planned_variance():
    out, streams = np.empty((4, 50_000)), [NoiseStream(Streams.from_seed(k)) for k in range(4)]
    Skellam(7, colluders=2, dropouts=1, bits=16, dimension=1).draw(out, streams, np.full(4, 2.0))
    values = np.arange(-6, 7)
    assert [np.mean(out.sum(0) == k) for k in values] == pytest.approx(stats.skellam.pmf(values, 2, 2), abs=0.006)


def released(own, rows, tape=None, units=None, seed=0):
    with Mechanism(own, len(rows) if units is None else units, seed=seed, tape=tape).sample(1) as sample:
        return sample.release("sum", rows, clip=1)


def test_equal_one_hot_updates_wrap_around_unless_they_are_rotated():
    own, row = plan(12), torch.eye(1, 8192)
    steps, lattice = own.stages[0].process.steps(4.722), Lattice(own.stages[0].process, 1, [4.722])
    unrotated = centred(sum(wrapped(np.array([round(steps)]), 12) for _ in range(20)), 12) / steps
    assert unrotated == pytest.approx(-17.8, abs=0.15)
    (total,) = lattice.opened(sum(released(own, row, seed=client) for client in range(20))[None])
    assert float(total[0]) == pytest.approx(20, abs=2.5 * 4.722)
    assert float(total[1:].std()) == pytest.approx(4.722, rel=0.03)
    too_large, back = (lattice.real(np.full((1, 8192), value), row) for value in (2048.0 + 7, -2048.0 + 7))
    assert torch.equal(lattice.opened(too_large), back)


def test_a_release_is_the_clipped_sum_in_whole_numbers_and_a_unit_changes_only_its_own_vector():
    rows = torch.randn(4, 128, generator=torch.Generator().manual_seed(0))
    rows[2] = torch.nan
    expected = torch.nn.functional.normalize(rows).nan_to_num().sum(0)
    assert torch.allclose(released(plan(size=128, z=0), rows), expected, atol=0.002)
    own, tapes = plan(8, size=128, clients=4), (Tape(contributions=True), Tape(contributions=True))
    output = released(own, rows, tapes[0])[None]
    assert torch.allclose(Lattice(own.stages[0].process, 1, [4.722]).opened(output), output, atol=1e-5)
    released(own, rows[1:], tapes[1], units=[1, 2, 3])
    whole, fewer = (tape.entries[0] for tape in tapes)
    assert torch.equal(whole.contributions[1:], fewer.contributions)
    assert torch.allclose(whole.output - fewer.output, whole.contributions[0], atol=1e-5)
    assert 1.1 < whole.contributions.norm(dim=1).max() <= whole.process.reach(4.722)


def test_what_the_price_does_not_cover_is_refused():
    for bits in (4, 33):
        with pytest.raises(InvalidValueError, match="bits must be from 5 to 32 for a sum of 16 clients"):
            plan(bits, clients=16)
    with pytest.raises(InvalidValueError, match="power of two, such as 16"):
        plan(size=10)
    with pytest.raises(InvalidValueError, match="one release, made once"):
        Stage((Release("a", repeats=2, noise=plan().stages[0].process),), 1, 1)
    with pytest.raises(OutsidePlanError, match="planned for 16 values, not 11"):
        released(plan(size=16), torch.ones(3, 11))
    with pytest.raises(InvalidValueError, match="plain rows of 16 values"):
        released(plan(size=16), torch.ones(3, 32))
