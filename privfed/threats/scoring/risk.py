"""Who is at risk: one membership attack's success by client, by class, by group and by record."""

from collections.abc import Iterator

import numpy as np

from attacks.membership.metrics import auc_with_interval
from privfed.data.dataset import Dataset
from privfed.experiment.cells import PlannedCell
from privfed.experiment.scoring import LEAST_ROWS
from reports.results import AttackResult, ExposedRecord, GroupRisk, Risk

_MOST_EXPOSED = 50


def assess_risk(
    attack: AttackResult,
    scores: np.ndarray,
    members: np.ndarray,
    places: np.ndarray,
    cell: PlannedCell,
    dataset: Dataset,
) -> Risk:
    """The attack's AUC for each client, class and group, and the records that it exposes most.

    `scores` and `members` are [targets, candidates], and `places` the candidates' among the private rows.
    """
    rows, owners = dataset.splits.private[places], cell.partition.owners[places]
    units = rows if dataset.persons is None else dataset.persons[rows]

    def risks(groups: np.ndarray, names: tuple[str, ...], column: str | None = None) -> Iterator[GroupRisk]:
        for group in np.unique(groups[groups >= 0]):
            own = groups == group
            area, (low, high) = auc_with_interval(scores[:, own], members[:, own], np.tile(units[own], len(scores)))
            span = round(low, 4), round(high, 4)
            yield GroupRisk(
                name=names[group], records=int(own.sum()), auc=round(area, 4), auc_interval=span, column=column
            )

    inside, outside = (np.where(side, scores, 0).sum(0) for side in (members, ~members))
    passed = np.searchsorted(np.sort(outside), inside, "left") / len(outside)
    exposed = [
        ExposedRecord(
            row=int(rows[index]) + 1,
            client=cell.partition.names[owners[index]],
            label=_label(dataset, rows[index]),
            above_non_members=round(float(passed[index]), 4),
        )
        for index in np.lexsort((outside - inside, -passed))[:_MOST_EXPOSED]
    ]
    return Risk(
        attack=attack.name,
        observer=attack.observer,
        clients=list(risks(owners, cell.partition.names)),
        classes=list(risks(_common(dataset.y)[rows], dataset.classes)) if dataset.classes else [],
        groups=[own for by in dataset.groups for own in risks(_common(by.codes)[rows], by.names, by.name)],
        records=exposed,
    )


def _common(codes: np.ndarray) -> np.ndarray:
    """The codes, with −1 for those that very few rows have."""
    return np.where(np.bincount(codes)[codes] >= LEAST_ROWS, codes, -1)


def _label(dataset: Dataset, row: int) -> str:
    y = dataset.y[row]
    return dataset.classes[y] if dataset.target is None else f"{dataset.target.decode(y):.6g}"
