"""Dealing the private records out to clients."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from privfed.data import limits
from privfed.data.dataset import Dataset
from privfed.data.tables.spelling import key_of, matching_for
from privfed.errors import InputError, unknown

_MANY_CLIENTS = 2000


@dataclass(frozen=True)
class Partition:
    """The dealing of private records to clients: `owners[i]` is the client that holds the i-th."""

    owners: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def numbered(cls, owners: np.ndarray, clients: int) -> "Partition":
        return cls(owners, tuple(str(client + 1) for client in range(clients)))

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.owners, minlength=len(self.names))


def iid(rows: int, clients: int, least: int, generator: np.random.Generator) -> Partition:
    """Deal the rows out at random into equal shares, of at least `least` rows each."""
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


def by_named_classes(
    labels: np.ndarray,
    classes: Sequence[str],
    named: Sequence[Sequence[object]],
    least: int,
    generator: np.random.Generator,
) -> Partition:
    """Each client gets the classes that its list in `named` has. A class in several lists is shared evenly."""
    holders: dict[int, list[int]] = {}
    matching, exact = matching_for(classes), {name: label for label, name in enumerate(classes)}
    alike = {key_of(name, matching): label for name, label in exact.items()}
    for client, names in enumerate(named):
        for name in map(str, names):
            if (label := exact.get(name, alike.get(key_of(name, matching)))) is None:
                raise unknown("class in client_classes:", name, classes)
            if client in holders.setdefault(label, []):
                raise InputError(f"client_classes: client {client + 1} names class {name!r} twice. Name it once")
            holders[label].append(client)
    if left := [repr(classes[label]) for label in np.unique(labels).tolist() if label not in holders]:
        more = f" and {len(left) - 10} more" if len(left) > 10 else ""
        raise InputError(f"client_classes gives no client the rows of {', '.join(left[:10])}{more}. Name every class")
    owners = np.empty(len(labels), dtype=np.int64)
    for label in sorted(holders):
        rows = generator.permutation(np.flatnonzero(labels == label))
        owners[rows] = np.resize(generator.permutation(holders[label]), len(rows))
    return _checked(Partition.numbered(owners, len(named)), least, "Give it more classes in client_classes")


def entangled(partition: Partition, labels: np.ndarray, level: float, generator: np.random.Generator) -> Partition:
    """Shuffle the owners of as few random rows as bring the entanglement up to `level`. Sizes stay as they are."""
    if (least := entanglement(partition, labels)) > level + 0.01:
        raise InputError(
            f"entanglement: these clients already have {least:.2f}. Use fewer, so that none shares a class"
        )
    order, keys = generator.permutation(len(labels)), generator.random(len(labels))

    def mixed(count: int) -> Partition:
        owners, rows = partition.owners.copy(), order[:count]
        owners[rows] = owners[rows[np.argsort(keys[:count])]]
        return Partition(owners, partition.names)

    return mixed(bisect_left(range(len(labels)), level, key=lambda count: entanglement(mixed(count), labels)))


def entanglement(partition: Partition, labels: np.ndarray) -> float:
    """ξ: the largest cosine between two clients' class counts."""
    counts = np.zeros((len(partition.names), labels.max() + 1))
    np.add.at(counts, (partition.owners, labels), 1)
    counts = np.unique(counts, axis=0) if len(counts) > _MANY_CLIENTS else counts
    if len(counts) < len(partition.names):
        return 1.0  # two clients are alike
    units = counts / np.maximum(np.linalg.norm(counts, axis=1, keepdims=True), 1)
    return max((float((units[client + 1 :] @ units[client]).max()) for client in range(len(units) - 1)), default=0.0)


def by_column(dataset: Dataset, least: int) -> Partition:
    """One client for each value of the client column that has private records."""
    assert dataset.clients is not None
    present, owners = np.unique(dataset.clients.codes[dataset.splits.private], return_inverse=True)
    limits.check("the data", len(present), limits.CLIENTS, "clients", "Check client_column")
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
