"""Neighbouring data sets, made after partitioning: small ones with extreme probes, and two at the real size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from privfed.auditing.replay.rows import Rows
from privfed.auditing.replay.runs import World
from privfed.auditing.replay.target import Target
from privfed.engine.holdings import Intervention

TYPICAL = "a typical record"
MISLABELLED = "a mislabelled record"
RARE = "a record of the rarest class"
HUGE = "a huge record"
NAN = "a NaN record"
_EXTREMES = {HUGE: 1e4, NAN: np.nan, "an infinite record": np.inf, "a record of 1e30": 1e30}
PROBES = (TYPICAL, MISLABELLED, RARE, *_EXTREMES)
ROUNDS = 3
_LOCAL_STEPS = 2
_ROWS_EACH = 14
_OTHER_CLIENTS = 6


def small_neighbours(target: Target, probes: Sequence[str], settings: Mapping[str, float]) -> tuple[World, list[World]]:
    """A few records in each client, and that world with each probe added to every sample.

    At record level every client gets a probe at once, since each has its own mechanism. At client level the probe is
    the largest client, and holds copies of the record.
    """
    rows, clients = target.rows[target.rows.places < _ROWS_EACH], np.arange(target.clients)
    intervention, hosts = Intervention(rounds=ROUNDS, local_steps=_LOCAL_STEPS), clients
    alone = intervention
    if target.is_client_level:
        planted = np.argmax(target.cell.facts.sizes, keepdims=True)
        others = np.setdiff1d(clients, planted)[:_OTHER_CLIENTS]
        rows, hosts = rows.of_clients(others), np.repeat(planted, 2 * _ROWS_EACH)
        intervention = replace(intervention, clients=tuple(np.r_[others[::2], planted].tolist()))
        alone = replace(intervention, absent=tuple(np.setdiff1d(clients, others).tolist()))
        intervention = replace(intervention, absent=tuple(np.setdiff1d(alone.absent, planted).tolist()))
    ids = target.spare_ids[: len(hosts)]
    forced = tuple(np.r_[rows.ids[::4], ids].tolist())
    watched = clients if target.is_client_level else np.r_[rows.ids, ids]
    base = World("On a few records", rows, replace(alone, records=forced), watched, settings=settings)
    worlds = []
    for number, name in enumerate(probes):
        added = _probe_rows(target, name, ids, hosts)
        description = f"With a client with copies of {name} added" if target.is_client_level else f"With {name} added"
        joined = added + rows if number % 2 else rows + added
        worlds.append(World(description, joined, replace(intervention, records=forced), watched, "neighbour", settings))
    return base, worlds


def small_same_shape(target: Target, base: World) -> World:
    """The small world with other features in one unit of each party."""
    rows = base.rows
    if target.is_client_level:
        return _with_outliers(target, base, np.isin(rows.owners, base.intervention.clients[:1]))
    forced = np.flatnonzero(np.isin(rows.ids, base.intervention.records))
    return _with_outliers(target, base, forced[np.unique(rows.owners[forced], return_index=True)[1]])


def real_neighbours(target: Target, real: World) -> Iterator[World]:
    """The real data without its witnesses, and with outliers in their place."""
    assert real.watched is not None
    is_witness = np.isin(real.rows.owners if target.is_client_level else real.rows.ids, real.watched)
    if not is_witness.any():
        return
    yield _with_outliers(target, real, is_witness)
    if target.is_client_level:
        description = f"With {len(real.watched)} of the real clients removed"
        intervention = replace(real.intervention, absent=real.intervention.clients)
    else:
        description, intervention = "With one real record of each client removed", real.intervention
    yield World(description, real.rows[~is_witness], intervention, real.watched, "neighbour")


def _with_outliers(target: Target, base: World, chosen: np.ndarray) -> World:
    """They keep their labels, and get the enlarged features of a record of another class."""
    real, labels = target.rows, base.rows.labels[chosen]
    last, other = real[-1:], real[np.argmax(real.labels != real.labels[-1], keepdims=True)]
    donors = np.where(labels == last.labels, other.donors, last.donors)
    rows = base.rows.edited(chosen, donors=donors, scales=8, offsets=0.5)
    replaced = "a few clients' records" if target.is_client_level else "one record of each client"
    return replace(base, description=f"With outliers in place of {replaced}", rows=rows, relation="same shape")


def _probe_rows(target: Target, name: str, ids: np.ndarray, hosts: np.ndarray) -> Rows:
    real, classes = target.rows, len(target.label_values)
    rows = replace(real[np.full(len(ids), -1)], ids=ids, owners=hosts)
    if name == TYPICAL:
        return rows
    if name == RARE:
        return rows.edited(slice(None), labels=np.bincount(real.labels, minlength=classes).argmin())
    rows = replace(rows, labels=(rows.labels + 1) % classes)
    if name == MISLABELLED:
        return rows
    value = _EXTREMES[name]
    return rows.edited(slice(None), scales=value if np.isfinite(value) else 1, offsets=value)
