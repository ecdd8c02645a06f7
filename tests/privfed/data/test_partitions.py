import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privfed import InputError
from privfed.data import partitions
from privfed.data.source import Categories, Source
from privfed.data.splits import split

LABELS = np.arange(1000) % 10


def generator():
    return np.random.default_rng(0)


def classes_held(partition, labels=LABELS):
    return [set(labels[partition.owners == client]) for client in range(len(partition.names))]


@given(st.integers(20, 500), st.integers(2, 9))
def test_splits_are_disjoint_whole_and_stratified(rows, classes):
    labels = np.arange(rows) % classes
    parts = split(Source("", [], Categories("y", labels, ())), 0.2, None, generator())
    assert sorted([*parts.public, *parts.private, *parts.test]) == list(range(rows))
    assert np.ptp(np.bincount(labels[parts.test], minlength=classes)) <= 2


def test_iid_clients_have_equal_sizes():
    assert set(partitions.iid(103, 10, 1, generator()).sizes) == {10, 11}


def test_too_few_rows_are_refused_at_once():
    with pytest.raises(InputError, match="need 200 private records, and there are 100"):
        partitions.dirichlet(LABELS[:100], 20, 0.5, 10, generator())


@pytest.mark.parametrize("least", [1, 15])
def test_an_extreme_dirichlet_leaves_no_client_too_small(least):
    partition = partitions.dirichlet(np.arange(2000) % 62, 128, 0.001, least, generator())
    assert partition.sizes.sum() == 2000
    assert len(partition.sizes) == 128
    assert partition.sizes.min() >= least


def test_alpha_sets_the_skew():
    skewed, even = (classes_held(partitions.dirichlet(LABELS, 5, alpha, 1, generator())) for alpha in (0.01, 100))
    assert sum(map(len, skewed)) < 18
    assert sum(map(len, even)) == 50


def test_five_clients_get_two_disjoint_classes_each():
    held = classes_held(partitions.by_classes(LABELS, 5, None, 1, generator()))
    assert [len(classes) for classes in held] == [2] * 5
    assert set().union(*held) == set(range(10))


def test_more_clients_than_classes_share_them():
    assert {len(classes) for classes in classes_held(partitions.by_classes(LABELS, 50, 3, 1, generator()))} == {3}
    with pytest.raises(InputError, match="classes_per_client must be from 4 to 10"):
        partitions.by_classes(LABELS, 3, 2, 1, generator())
