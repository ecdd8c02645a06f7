"""Dealing the private records out to clients."""

from dataclasses import dataclass

import numpy as np

from privfed.data.dataset import Dataset
from privfed.errors import InputError


@dataclass(frozen=True)
class Partition:
    """`owners[i]` is the client that holds the i-th private record."""

    owners: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def numbered(cls, owners: np.ndarray, clients: int) -> "Partition":
        return cls(owners, tuple(str(client + 1) for client in range(clients)))

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.owners, minlength=len(self.names))


def iid(rows: int, clients: int, least: int, generator: np.random.Generator) -> Partition:
    _check_enough(rows, clients, least)
    return Partition.numbered(generator.permutation(rows) % clients, clients)


def dirichlet(labels: np.ndarray, clients: int, alpha: float, least: int, generator: np.random.Generator) -> Partition:
    """Each class is shared out by Dirichlet(α) proportions.

    A client left with fewer than `least` records takes random ones from the largest client. Drawing again until
    all are large enough, as is common, may never end.
    """
    _check_enough(len(labels), clients, least)
    owners = np.empty(len(labels), dtype=np.int64)
    for label in np.unique(labels):
        rows = generator.permutation(np.flatnonzero(labels == label))
        # Gamma(α) is Gamma(α + 1)·U^(1/α). In logarithms that survives a tiny α.
        logs = np.log(generator.gamma(alpha + 1, size=clients)) - generator.exponential(size=clients) / alpha
        shares = np.cumsum(np.exp(logs - logs.max()))
        owners[rows] = np.searchsorted(shares, (np.arange(len(rows)) + 0.5) / len(rows) * shares[-1])
    sizes = np.bincount(owners, minlength=clients)
    for client in np.flatnonzero(sizes < least):
        while sizes[client] < least:
            donor = sizes.argmax()
            count = min(least - sizes[client], sizes[donor] - least)
            owners[generator.choice(np.flatnonzero(owners == donor), count, replace=False)] = client
            sizes[client] += count
            sizes[donor] -= count
    return Partition.numbered(owners, clients)


def by_classes(
    labels: np.ndarray, clients: int, classes_per_client: int | None, least: int, generator: np.random.Generator
) -> Partition:
    """Classes are dealt out in turn. They are disjoint while there are enough, and else shared evenly."""
    _check_enough(len(labels), clients, least)
    classes = generator.permutation(np.unique(labels))
    if classes_per_client is None:
        slots = np.arange(max(len(classes), clients))
        holders = slots % clients
    elif classes_per_client > len(classes) or clients * classes_per_client < len(classes):
        raise InputError(
            f"classes_per_client must be from {-(-len(classes) // clients)} to {len(classes)} for {clients} clients "
            f"and {len(classes)} classes, not {classes_per_client}"
        )
    else:
        slots = np.arange(clients * classes_per_client)
        holders = slots // classes_per_client
    owners = np.empty(len(labels), dtype=np.int64)
    for position, label in enumerate(classes):
        rows = generator.permutation(np.flatnonzero(labels == label))
        owners[rows] = np.resize(holders[slots % len(classes) == position], len(rows))
    return _checked(Partition.numbered(owners, clients), least, "Use fewer clients, or raise classes_per_client")


def by_column(dataset: Dataset, least: int) -> Partition:
    """One client for each value of the client column that has private records."""
    assert dataset.clients is not None
    present, owners = np.unique(dataset.clients.codes[dataset.splits.private], return_inverse=True)
    partition = Partition(owners, tuple(dataset.clients.names[code] for code in present))
    return _checked(partition, least, "Lower min_client_size, or merge small clients in the file")


def _check_enough(rows: int, clients: int, least: int) -> None:
    if clients * least > rows:
        raise InputError(
            f"clients: {clients} clients with at least {least} record(s) each need {clients * least} private records, "
            f"and there are {rows}. Use at most {rows // least} clients, or lower min_client_size"
        )


def _checked(partition: Partition, least: int, fix: str) -> Partition:
    smallest = int(partition.sizes.argmin())
    if partition.sizes[smallest] < least:
        raise InputError(
            f"min_client_size is {least}, but client {partition.names[smallest]!r} gets "
            f"{partition.sizes[smallest]} private record(s). {fix}"
        )
    return partition
