"""Who is at risk: one membership attack's success by client, by class and by record."""

import numpy as np

from attacks.membership.metrics import auc
from privfed.data.dataset import Dataset
from privfed.experiment.cells import PlannedCell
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
    """The attack's AUC for each client and class, and the records that it exposes most.

    `scores` and `members` are [targets, candidates], and `places` the candidates' among the private rows.
    """
    rows, owners = dataset.splits.private[places], cell.partition.owners[places]

    def by_group(groups: np.ndarray, names: tuple[str, ...]) -> list[GroupRisk]:
        return [
            GroupRisk(
                name=names[group],
                records=int(own.sum()),
                auc=round(auc(scores[:, own].ravel(), members[:, own].ravel()), 4),
            )
            for group in np.unique(groups)
            for own in [groups == group]
        ]

    inside, outside = (np.where(side, scores, 0).sum(0) for side in (members, ~members))
    passed = np.searchsorted(np.sort(outside), inside, "left") / len(outside)
    exposed = [
        ExposedRecord(
            row=int(rows[index]) + 1,
            client=cell.partition.names[owners[index]],
            label=dataset.classes[dataset.y[rows[index]]],
            above_non_members=round(float(passed[index]), 4),
        )
        for index in np.lexsort((outside - inside, -passed))[:_MOST_EXPOSED]
    ]
    clients, classes = by_group(owners, cell.partition.names), by_group(dataset.y[rows], dataset.classes)
    return Risk(attack=attack.name, observer=attack.observer, clients=clients, classes=classes, records=exposed)
