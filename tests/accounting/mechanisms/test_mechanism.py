import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats

import accounting
from accounting import InvalidValueError, Mechanism, OutsidePlanError, Plan, Release, ReplayError, Stage, Tape
from accounting.mechanisms.sampling import BlockLimits, UnitLists
from accounting.streams import Streams


def plan(rate=1.0, steps=1, noise=1.0):
    return Plan.repeated("sum", sample_rate=rate, steps=steps, noise_multiplier=noise)


def step(mechanism, rows, rate=1.0, clip=1.0, **options):
    with mechanism.sample(rate) as sample:
        return sample.release("sum", rows[sample.units], clip=clip, **options)


def exact_sum(rows, clip=1.0, **options):
    return step(Mechanism(plan(noise=0), len(rows)), rows, clip=clip, **options)


@given(
    arrays(np.float32, st.tuples(st.integers(0, 6), st.just(5)), elements=st.floats(-100, 100, width=32)),
    arrays(np.float32, 5, elements=st.floats(width=32)),
    st.floats(1e-3, 1e3),
)
def test_one_added_unit_moves_the_sum_by_at_most_the_clip_norm(rows, added, clip):
    before, after = (exact_sum(torch.tensor(data), clip) for data in (rows, np.vstack([rows, added])))
    assert after.isfinite().all()
    assert (after - before).norm() <= clip * (1 + 1e-4)


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf, 1e30])
def test_a_non_finite_or_overflowing_unit_counts_as_zero(value):
    assert exact_sum(torch.tensor([[0.3, 0.4], [value, 1]])).tolist() == pytest.approx([0.3, 0.4])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_a_long_vector_is_clipped_exactly_in_every_precision(dtype):
    assert float(exact_sum(torch.full((1, 2_000_000), 0.3, dtype=dtype)).double().norm()) == pytest.approx(1, abs=1e-5)


def test_several_tensors_are_clipped_as_one_vector():
    with Mechanism(plan(noise=0), 1).sample(1) as sample:
        parts = sample.release("sum", [torch.full((1, 2, 2), 5.0) for _ in range(4)], clip=1)
    assert [part.shape for part in parts] == [(2, 2)] * 4
    assert float(torch.stack(parts).norm()) == pytest.approx(1)


def test_weights_apply_after_clipping_and_groups_share_one_charge():
    rows = torch.tensor([[10.0, 0], [0, 10], [10, 0], [0, 10], [0, 10]])
    mechanism = Mechanism(plan(noise=0), 5)
    weights, groups = torch.tensor([0.5, 7, math.nan, -1, 1]), torch.tensor([0, 2, 0, 1, 9])
    assert step(mechanism, rows, weights=weights, groups=groups, group_count=3).tolist() == [[0.5, 0], [0, 0], [0, 1]]
    assert mechanism.ledger.samples_used == [1]


@given(st.floats(0.1, 20), st.floats(0.01, 50), st.integers(0, 2**32))
def test_noise_has_its_declared_scale(noise, clip, seed):
    output = step(Mechanism(plan(noise=noise), 0, seed=seed), torch.zeros(0, 20_001), clip=clip) / (noise * clip)
    assert float(output.std()) == pytest.approx(1, abs=0.025)
    assert abs(float(output.mean())) < 0.035


def test_noise_is_gaussian_into_its_tails():
    noise = step(Mechanism(plan(), 0, seed=0), torch.zeros(0, 2_000_000)).numpy()
    assert stats.kstest(noise[::10], "norm").pvalue > 1e-3
    assert stats.binomtest(int((abs(noise) > 4).sum()), len(noise), 2 * stats.norm.sf(4)).pvalue > 1e-3


def test_noise_is_independent_across_tensors_steps_and_seeds():
    draws = []
    for seed in (0, 2**32):
        mechanism = Mechanism(plan(steps=2), 1, seed=seed)
        for _ in range(2):
            with mechanism.sample(1) as sample:
                draws += sample.release("sum", [torch.zeros(1, 10_000)] * 2, clip=1)
    for values in (torch.stack(draws), torch.stack(draws).square()):
        assert (torch.corrcoef(values) - torch.eye(8)).abs().max() < 0.05


def test_only_a_seed_repeats_noise():
    def draw(seed):
        torch.manual_seed(0)
        return step(Mechanism(plan(), 0, seed=seed), torch.zeros(0, 8))

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(None), draw(None))


def samples(units, rate, steps):
    mechanism, drawn = Mechanism(plan(rate, steps), units, seed=3), []
    for _ in range(steps):
        with mechanism.sample(rate) as sample:
            drawn.append(set(sample.units.tolist()))
            sample.release("sum", torch.zeros(len(drawn[-1]), 1), clip=1)
    return drawn


def test_samples_are_poisson():
    taken = np.array([[unit in sample for unit in range(200)] for sample in samples(200, 0.2, 1000)])
    assert taken.mean() == pytest.approx(0.2, abs=0.004)
    assert taken.sum(1).var() == pytest.approx(200 * 0.16, rel=0.2)
    assert taken.sum(0).var() == pytest.approx(1000 * 0.16, rel=0.35)
    assert (taken[1:] & taken[:-1]).mean() == pytest.approx(0.04, abs=0.002)


def test_adding_a_unit_changes_no_other_coin():
    without, added = samples([0, 1, 2, 4, 5], 0.5, 40), samples(6, 0.5, 40)
    assert [sample - {3} for sample in added] == without
    assert added != without


def test_empty_batches_are_noisy_steps_and_all_are_charged():
    mechanism = Mechanism(plan(0.01, 100), 3, seed=0)
    outputs = [step(mechanism, torch.zeros(3, 4), 0.01) for _ in range(100)]
    assert all(output.abs().min() > 0 for output in outputs)
    assert mechanism.ledger.spent() == accounting.epsilon(0.01, 1, 100)


def test_skipping_a_sample_is_refused():
    with pytest.raises(OutsidePlanError, match="empty batch is a step"), Mechanism(plan(), 0).sample(1):
        pass


def test_step_eleven_of_a_ten_step_budget_is_refused():
    mechanism = Mechanism(accounting.calibrate_plan(plan(0.5, 10), 1), 4)
    for _ in range(10):
        step(mechanism, torch.ones(4, 2), 0.5)
    with pytest.raises(OutsidePlanError, match="budget is spent"):
        step(mechanism, torch.ones(4, 2), 0.5)
    assert 0.99 < mechanism.ledger.spent().rdp <= 1


def test_releases_outside_the_plan_are_refused():
    mechanism, rows = Mechanism(plan(1, 5), 2), torch.ones(2, 2)
    with pytest.raises(OutsidePlanError, match="planned at sample rate"):
        step(Mechanism(plan(0.5), 2), rows, rate=1)
    with mechanism.sample(1) as sample:
        with pytest.raises(OutsidePlanError, match="not in the plan"):
            sample.release("other", rows, clip=1)
        sample.release("sum", rows, clip=1)
        with pytest.raises(OutsidePlanError, match="on one sample"):
            sample.release("sum", rows, clip=1)
    with pytest.raises(OutsidePlanError, match="block has ended"):
        sample.release("sum", rows, clip=1)


def test_a_sample_is_one_event_even_when_it_stops_early():
    stage = Stage((Release("a", 3), Release("b", 8, repeats=4)), 1, 2)
    mechanism = Mechanism(Plan((stage,)), 0)
    with mechanism.sample(1) as sample:
        sample.release("b", torch.zeros(0, 1), clip=1)
    (event,) = mechanism.ledger.events
    assert (event.steps, event.noise_multiplier) == (1, pytest.approx((3**-2 + 4 * 8**-2) ** -0.5))


@pytest.mark.parametrize("clip", [math.nan, math.inf, -1, 0])
def test_a_bad_clip_norm_is_refused(clip):
    with pytest.raises(InvalidValueError, match="clip"):
        step(Mechanism(plan(), 1), torch.ones(1, 1), clip=clip)


def test_rows_must_match_the_sample():
    with pytest.raises(InvalidValueError, match="one row for each"), Mechanism(plan(), 2).sample(1) as sample:
        sample.release("sum", torch.ones(3, 2), clip=1)


def test_claimed_noise_needs_a_claimed_stage_and_is_never_accounted():
    with pytest.raises(OutsidePlanError, match="claimed"):
        Mechanism(plan(), 1).add_claimed_noise("sum", torch.zeros(3), sensitivity=1)
    claimed = Plan((Stage((Release("sum", 2),), 1, 1, claimed=True),))
    noisy = Mechanism(claimed, 1, seed=0).add_claimed_noise("sum", torch.zeros(100, 100), sensitivity=3)
    assert float(noisy.std()) == pytest.approx(6, rel=0.03)
    guarantee = accounting.Guarantee.of_plans([claimed], unit="record", delta=1e-5, covers=["messages"])
    assert guarantee.basis == "claimed"
    assert guarantee.describe().startswith("Claimed")


def test_a_resumed_run_is_the_unbroken_run():
    rows = torch.ones(20, 3)
    whole, first, second = (Mechanism(plan(0.01, 1000), 20, seed=0) for _ in range(3))
    outputs = [step(first, rows, 0.01) for _ in range(500)]
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    outputs += [step(second, rows, 0.01) for _ in range(500)]
    assert torch.equal(torch.stack(outputs), torch.stack([step(whole, rows, 0.01) for _ in range(1000)]))
    assert len(torch.stack(outputs).unique(dim=0)) == 1000
    assert second.ledger.spent() == accounting.epsilon(0.01, 1, 1000)
    with pytest.raises(InvalidValueError, match="this plan"):
        Mechanism(plan(0.02, 1000), 20).load_state_dict(first.state_dict())


def test_a_replay_returns_recorded_outputs_and_records_new_inputs():
    tape = Tape(contributions=True)
    recorded = step(Mechanism(plan(), 2, tape=tape), torch.tensor([[3.0, 4], [0, 0.5]]))
    assert tape.entries[0].contributions.flatten().tolist() == pytest.approx([0.6, 0.8, 0, 0.5])
    replay = tape.replay()
    with pytest.raises(ReplayError, match="0 of the 1"):
        replay.check_finished()
    assert torch.equal(step(Mechanism(plan(), 1, tape=replay), torch.tensor([[0.1, 0]])), recorded)
    assert replay.entries[0].before_noise.tolist() == pytest.approx([0.1, 0])
    with pytest.raises(ReplayError, match="but was"):
        step(Mechanism(plan(), 1, tape=tape.replay()), torch.ones(1, 3))


@given(st.lists(st.integers(0, 30), min_size=1, max_size=8), st.integers(1, 40), st.integers(1, 5), st.integers(1, 8))
def test_blocks_hold_every_unit_once_in_its_own_lane(counts, most_units, most_lanes, multiple):
    lists = UnitLists(np.arange(sum(counts)), np.array(counts))
    seen = [[] for _ in counts]
    for block in lists.blocks(BlockLimits(most_units, most_lanes, multiple)):
        assert block.mask.sum() <= most_units
        for lane, units, mask in zip(block.lanes, block.units, block.mask, strict=True):
            assert set(units) <= set(lists.split()[lane])
            seen[lane] += units[mask].tolist()
    assert seen == [units.tolist() for units in lists.split()]


def test_streams_are_separate_by_path_purpose_and_secrecy():
    root = Streams.from_seed(0)
    streams = [
        root.public("a"),
        root.public("b"),
        root.secret("a"),
        root.child(1).secret("a"),
        root.child("1").secret("a"),
    ]
    assert len({stream.random() for stream in streams}) == 5
    other = root.with_fresh_secrets("again")
    assert other.public("a").random() == root.public("a").random()
    assert other.secret("a").random() != root.secret("a").random()
