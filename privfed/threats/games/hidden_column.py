"""The game that hides one column of categories in a table's rows."""

from dataclasses import dataclass

import numpy as np

from privfed.data.dataset import Dataset
from privfed.data.encoding import TableEncoding
from privfed.engine.recipe import Recipe
from privfed.errors import InputError, unknown
from privfed.experiment.cells import records_of
from privfed.methods.base import Settings
from privfed.threats.games.hidden_values import Asked, HiddenValue

_PLACE = "[attack_settings.attribute]"


class ColumnSettings(Settings):
    """The name of the `column` of categories that is hidden."""

    column: str | None = None


@dataclass(frozen=True)
class AskedRows(Asked):
    """Rows whose inputs in `hidden`, the column's one-hot span, are 0. `owners` are the clients that they go to."""

    hidden: slice
    owners: np.ndarray


@dataclass(frozen=True)
class HiddenColumn(HiddenValue):
    """The game that asks for each row's category in the column that an attack's `ColumnSettings` name."""

    family = "attribute"
    observers = ("final-model",)

    def check(self, settings: ColumnSettings, dataset: Dataset) -> None:
        _span(settings.column, dataset)

    def question(
        self, recipe: Recipe, dataset: Dataset, rows: np.ndarray, owners: np.ndarray, settings: ColumnSettings
    ) -> tuple[AskedRows, np.ndarray]:
        records, hidden = records_of(dataset), _span(settings.column, dataset)
        x = records.x[rows].clone()
        x[:, hidden] = 0
        view = AskedRows.of(recipe, dataset, 1, x, records.y[rows], [], hidden, owners)
        return view, dataset.x[rows, hidden].argmax(1)


def _span(name: str | None, dataset: Dataset) -> slice:
    spans = dataset.encoding.one_hot if isinstance(dataset.encoding, TableEncoding) else {}
    if not spans:
        raise InputError("attack: attribute needs a table with a column of categories, and this data has none")
    if name is None:
        raise InputError(f'attack: attribute needs a column. In a study file, write {_PLACE} column = "{min(spans)}"')
    if name not in spans:
        raise unknown(f"column of categories in {_PLACE}:", name, list(spans))
    return slice(*spans[name])
