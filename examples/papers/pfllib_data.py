"""Writes the clients of PFLlib's Fashion-MNIST benchmark, for the study files pfllib-*.toml beside this one.

Personalised accuracy depends on which classes a client holds, so a fair comparison needs PFLlib's very partitions.
PFLlib draws them from NumPy's legacy generator with seed 1, and these functions make the same draws in the same order.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.model_selection import train_test_split

from privfed.data.builtin import fashion_mnist

CLIENTS = 20
CLASSES = 10
ALPHA = 0.1
LEAST_RECORDS = 40


def dirichlet(labels: np.ndarray, generator: np.random.RandomState) -> list[np.ndarray]:
    """Each client's rows. A client that has reached the mean size gets no further class."""
    while True:
        held = [np.empty(0, dtype=int)] * CLIENTS
        for label in range(CLASSES):
            rows = generator.permutation(np.flatnonzero(labels == label))
            has_room = np.array([len(own) for own in held]) < len(labels) / CLIENTS
            shares = generator.dirichlet([ALPHA] * CLIENTS) * has_room
            cuts = (np.cumsum(shares / shares.sum()) * len(rows)).astype(int)[:-1]
            held = [np.concatenate(pair) for pair in zip(held, np.split(rows, cuts), strict=True)]
        if min(map(len, held)) >= LEAST_RECORDS:
            return held


def two_classes(labels: np.ndarray, generator: np.random.RandomState) -> list[np.ndarray]:
    """Each client's rows. Four clients share classes 0 and 1 unevenly, the next four 2 and 3, and so on."""
    sharers = 2 * CLIENTS // CLASSES
    pieces = []
    for label in range(CLASSES):
        rows = np.flatnonzero(labels == label)
        even = len(rows) // sharers
        pieces.append(np.split(rows, np.cumsum(generator.randint(even // 10, even, sharers - 1))))
    pairs = zip(pieces[::2], pieces[1::2], strict=True)
    return [np.concatenate(own) for first, second in pairs for own in zip(first, second, strict=True)]


def write(folder: Path) -> None:
    """A training and a test file for each partition. Every client keeps a quarter of its rows for testing."""
    source = fashion_mnist()
    images, labels = source.features.pixels, source.labels.codes
    folder.mkdir(parents=True, exist_ok=True)
    for name, deal in (("dirichlet", dirichlet), ("two-classes", two_classes)):
        generator = np.random.RandomState(1)
        splits = [train_test_split(own, train_size=0.75, random_state=generator) for own in deal(labels, generator)]
        for part, held in zip(("train", "test"), zip(*splits, strict=True), strict=True):
            rows = np.concatenate(held)
            clients = np.repeat(np.arange(CLIENTS), [len(own) for own in held])
            np.savez(folder / f"{name}-{part}.npz", x=images[rows], y=labels[rows], client=clients)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parent / "pfllib-data")
    write(parser.parse_args().folder)
