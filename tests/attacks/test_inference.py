"""Guesses at hidden values, and the gap that tells a leak from knowledge of the population."""

import numpy as np
import pytest

from attacks.inference import SourceEvidence, member_gap
from attacks.membership import paired_halves


def test_without_a_leak_one_gap_in_twenty_leaves_its_margin():
    generator = np.random.default_rng(0)
    right = generator.random((2, 600)) < np.array([[0.9], [0.5]])  # the runs differ, but not by membership
    gaps = [member_gap(right, paired_halves(2, 600, generator)) for _ in range(1000)]
    assert 0.03 < np.mean([abs(gap.members - gap.non_members) > gap.margin for gap in gaps]) < 0.07


def test_runs_that_are_not_complementary_are_refused():
    with pytest.raises(ValueError, match="exactly one run"):
        member_gap(np.ones((2, 3)), np.ones((2, 3)))


def test_neither_a_late_client_nor_a_silent_one_is_named_for_every_record():
    evidence = SourceEvidence(clients=3, records=3)
    evidence.add(np.array([1]), np.array([[1.5, 2.0, 2.1]]), shared=np.full(3, 2.0))
    evidence.add(np.array([2]), np.array([[0.5, 0.3, 0.9]]), shared=np.full(3, 0.5))
    assert evidence.holders().tolist() == [1, 2, 1]
