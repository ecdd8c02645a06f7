import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privfed import InputError, Study
from privfed.data import partitions
from privfed.data.source import Categories, Source
from privfed.data.splits import split
from privfed.experiment.clients import client_count, partition_of
from privfed.experiment.planning import load_dataset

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


def named_partition(named, classes="0123"):
    return partitions.by_named_classes(LABELS % 4, tuple(classes), named, 1, generator())


def test_named_classes_go_to_their_clients_and_are_shared_evenly():
    dealt = named_partition([[3, "0"], [1.0], [2, 1]])
    assert classes_held(dealt, LABELS % 4) == [{0, 3}, {1}, {1, 2}]
    assert dealt.sizes.tolist() == [500, 150, 350]


def test_a_named_class_is_a_name_and_never_a_position():
    assert classes_held(named_partition([[1, 2], [3, 4]], "1234"), LABELS % 4) == [{0, 1}, {2, 3}]


@pytest.mark.parametrize(
    ("named", "words"),
    [
        ([[0, 1], [2, 3, 7]], "unknown class in client_classes: '7'"),
        ([[0], [2]], "no client the rows of '1', '3'"),
        ([[0, 1, "1"], [2, 3]], "client 1 names class '1' twice"),
    ],
)
def test_named_classes_must_be_the_datas(named, words):
    with pytest.raises(InputError, match=words):
        named_partition(named)


def test_named_classes_set_the_partition_and_the_clients_at_every_level():
    named = [[5, 6], [1, 2], [0, 8], [9, 3], [4, 7]]
    study = Study(client_classes=named)
    dataset = load_dataset(study)
    dealt = partition_of(study, dataset, client_count(study, dataset, "client"), seed=1)
    assert classes_held(dealt, dataset.y[dataset.splits.private]) == list(map(set, named))


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"clients": 3}, "clients is 3, but client_classes lists 2"),
        ({"partition": "iid"}, "client_classes needs partition 'classes'"),
        ({"classes_per_client": 2}, "keep one"),
        ({"task": "regression"}, "a regression has no classes"),
        ({"client_classes": [0, 1]}, "client_classes"),
        ({"client_classes": [[0], []]}, "client_classes"),
        ({"client_classes": [[[0]], [1]]}, "one list of class names for each client"),
    ],
)
def test_named_classes_agree_with_the_other_keys(more, words):
    with pytest.raises(InputError, match=words):
        Study(**{"client_classes": [[0], [1]], **more})
