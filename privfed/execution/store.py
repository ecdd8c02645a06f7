"""Finished cells and audits, each in a file that is named by everything that its result depends on."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError

from privfed.data.dataset import Dataset
from privfed.execution.bundles import Bundle
from privfed.experiment.cells import PlannedCell
from privfed.experiment.paths import with_own_models
from privfed.run_folder import MARK
from privfed.user_code import short_name
from privfed.version import code_version, versions
from reports.folder import write_file

Stored = TypeVar("Stored", bound=BaseModel)
_WITH_RECORDS, _WITHOUT_RECORDS = "-with-records.json", "-without-records.json"


class Store:
    """The finished results in a run's folder, from which a later run resumes.

    Without a folder it keeps nothing. With `fresh` it finds nothing. `has_records` says that the study shows records.
    """

    def __init__(
        self,
        folder: Path | None,
        dataset: Dataset,
        bundles: Sequence[Bundle],
        fresh: bool = False,
        has_records: bool = False,
    ) -> None:
        self._folder = None if folder is None else folder / MARK
        self._fresh, self._ending = fresh, _WITH_RECORDS if has_records else _WITHOUT_RECORDS
        self._code = {bundle.path: bundle.digest for bundle in bundles}
        self._common = code_version(), versions(), "" if folder is None else _fingerprint(dataset)

    def name(self, kind: str, cell: PlannedCell, *others: object) -> str:
        """Paths are left out, so that a study can move."""
        code = list(map(self._by_content, (cell.method, cell.model, *cell.attacks)))
        given, settings = with_own_models([cell.given, cell.settings], self._by_content)
        cell = replace(cell, given=given, settings=settings)
        partition = replace(cell.partition, owners=np.empty(0))
        plain = replace(cell, method="", model="", attacks=(), is_reference=False, partition=partition)
        digest = _digest((self._common, code, plain, others), cell.partition.owners)
        return f"{kind}-{digest[:32]}{self._ending}"

    def _by_content(self, name: str) -> tuple[str, str | None]:
        return short_name(name), self._code.get(name.rpartition(":")[0])

    def load(self, name: str, kind: type[Stored]) -> Stored | None:
        """A damaged file is as good as none."""
        if self._folder is None or self._fresh:
            return None
        try:
            return kind.model_validate_json((self._folder / name).read_bytes())
        except (OSError, ValidationError):
            return None

    def save(self, name: str, value: Stored) -> Stored:
        """Return it as a later run would load it."""
        content = value.model_dump_json().encode()
        if self._folder is not None:
            write_file(self._folder / name, content)
        return type(value).model_validate_json(content)

    def forget_records(self) -> None:
        """A folder whose report hides the records may be passed on, so it must not keep them here.

        Older versions kept labels and ids in every file, and theirs have neither ending.
        """
        for path in self._folder.glob("*.json") if self._folder else ():
            if not path.name.endswith(_WITHOUT_RECORDS):
                path.unlink()


def _fingerprint(dataset: Dataset) -> str:
    splits, clients = dataset.splits, dataset.clients
    optional = [array for array in (dataset.persons, clients.codes if clients else None) if array is not None]
    words = dataset.name, dataset.classes, dataset.encoding, dataset.notes, clients and clients.names
    optional += [group.codes for group in dataset.groups]
    added = dataset.target, [(group.name, group.names) for group in dataset.groups]
    return _digest((words, added), dataset.x, dataset.y, splits.public, splits.private, splits.test, *optional)


def _digest(words: object, *arrays: np.ndarray) -> str:
    digest = hashlib.sha256(repr((words, [array.shape for array in arrays])).encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
