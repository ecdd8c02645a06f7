"""A study's [grid] tables: the settings that each method tries, in equal number."""

import itertools
import math
import re
from collections.abc import Mapping
from typing import Any

from accounting.streams import Streams
from privfed.errors import InputError
from privfed.experiment.cells import PlannedCell
from privfed.experiment.settings import settings_for
from privfed.methods.registry import find_method
from privfed.study.study import Study

Candidate = dict[str, Any]
_MOST_CANDIDATES = 10_000
_MULTIPLE = re.compile(r"x(\d+(\.\d+)?)")


def candidates_for(study: Study, cells: list[PlannedCell]) -> list[list[Candidate]]:
    """For each cell. A grid that is larger than the budget is sampled, and `local` as a reference may try fewer."""
    grids = [_whole_grid(study, cell) for cell in cells]
    compared = [(cell, grid) for cell, grid in zip(cells, grids, strict=True) if cell.method in study.methods]
    smallest, grid = min(compared, key=lambda pair: len(pair[1]))
    budget = study.tuning_budget or len(grid)
    if len(grid) < max(2, budget):
        raise InputError(
            f"grid: {smallest.name} has {len(grid)} candidate(s) at privacy level {smallest.facts.level}, and each "
            f"method must try the same number, at least {max(2, budget)}. Add values in [grid.{smallest.name}]"
        )
    orders = (Streams.from_seed(study.seed).public("grid").permutation(len(grid)) for grid in grids)
    return [[grid[index] for index in sorted(order[:budget])] for grid, order in zip(grids, orders, strict=True)]


def in_plain_values(candidate: Candidate, usual: Mapping[str, Any]) -> Candidate:
    """A value such as "x0.5" is that multiple of the one that the cell would have without a grid."""

    def plain(key: str, value: Any) -> Any:
        if not (multiple := isinstance(value, str) and _MULTIPLE.fullmatch(value)):
            return value
        if isinstance(usual[key], bool) or not isinstance(usual[key], int | float):
            raise InputError(f"grid: {key} is {usual[key]!r} here, so it has no multiple {value!r}. Give plain values")
        product = usual[key] * float(multiple[1])
        return max(min(1, usual[key]), round(product)) if isinstance(usual[key], int) else float(f"{product:.6g}")

    return {key: plain(key, value) for key, value in candidate.items()}


def _whole_grid(study: Study, cell: PlannedCell) -> list[Candidate]:
    lists = settings_for(study.grid, cell.name, find_method(cell.method), cell.facts.level)
    for key, values in lists.items():
        if not isinstance(values, list) or not values:
            raise InputError(f"grid: {key} must be a list of values to try, not {values!r}")
    if math.prod(map(len, lists.values())) > _MOST_CANDIDATES:
        raise InputError(
            f"grid: that of {cell.name} has more than {_MOST_CANDIDATES:,} combinations. List fewer values"
        )
    return [dict(zip(lists, values, strict=True)) for values in itertools.product(*lists.values())]
