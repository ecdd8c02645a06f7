"""How many clients a study has, and which rows each gets."""

from dataclasses import replace

import numpy as np

from accounting.streams import Streams
from privfed.data import partitions
from privfed.data.dataset import Dataset
from privfed.data.splits import first_rows
from privfed.engine.privacy import Level
from privfed.experiment.experiment import Experiment

FEW_CLIENTS, MANY_CLIENTS = 5, 250


def client_count(experiment: Experiment, dataset: Dataset, level: Level) -> int:
    """Client-level noise needs a crowd to hide in, so that level has more clients unless the study says otherwise."""
    private = dataset.splits.private
    rows = len(private if dataset.persons is None else np.unique(dataset.persons[private]))
    if dataset.clients is not None:
        return len(np.unique(dataset.clients.codes[dataset.splits.private]))
    if experiment.client_classes is not None:
        return len(experiment.client_classes)
    if experiment.clients is not None:
        return experiment.clients
    few = min(FEW_CLIENTS, rows)
    return max(few, min(MANY_CLIENTS, rows // max(4, experiment.min_client_size))) if level == "client" else few


def partition_of(experiment: Experiment, dataset: Dataset, clients: int, seed: int) -> partitions.Partition:
    """A person's rows are dealt out together, by the class of the first."""
    if dataset.clients is not None:
        return partitions.by_column(dataset, experiment.min_client_size)
    private = dataset.splits.private
    leaders = first_rows(None if dataset.persons is None else dataset.persons[private], len(private))
    units, places = np.unique(leaders, return_inverse=True)
    labels, generator = dataset.strata[private[units]], Streams.from_seed(seed).public("partition")
    dealt = _dealt(experiment, labels, dataset.classes, clients, generator)
    return replace(dealt, owners=dealt.owners[places])


def _dealt(
    experiment: Experiment, labels: np.ndarray, classes: tuple[str, ...], clients: int, generator: np.random.Generator
) -> partitions.Partition:
    least = experiment.min_client_size
    if experiment.partition == "dirichlet":
        return partitions.dirichlet(labels, clients, experiment.dirichlet_alpha, least, generator)
    if experiment.partition == "classes":
        if experiment.client_classes is not None:
            disjoint = partitions.by_named_classes(labels, classes, experiment.client_classes, least, generator)
        else:
            disjoint = partitions.by_classes(labels, clients, experiment.classes_per_client, least, generator)
        return (
            disjoint
            if experiment.entanglement is None
            else partitions.entangled(disjoint, labels, experiment.entanglement, generator)
        )
    return partitions.iid(len(labels), clients, least, generator)
