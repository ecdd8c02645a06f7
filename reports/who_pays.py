"""A method's results for each client and each group."""

import math
from collections import Counter
from dataclasses import dataclass
from statistics import stdev

from reports.estimates import Comparison, Estimate, Outcome
from reports.metrics import METRICS
from reports.results import Cell
from reports.summary import Point, Section, Series, headline


@dataclass(frozen=True)
class Row:
    """A client or a group: its `reference` score, and its score at each of some points, compared with that."""

    name: str
    rows: int
    reference: Estimate | None
    scores: list[tuple[Estimate | None, Comparison]]


def client_rows(section: Section, points: list[Point]) -> list[Row]:
    """Each client's score with the federation's model, against training alone on the same seeds."""
    table, alone = points[0].first.per_client, section.local
    if table is None:
        return []
    seeds = [cell.seed for cell in (alone or points[0]).cells]
    seeds = [seed for seed in seeds if all(seed in (cell.seed for cell in point.cells) for point in points)]
    own = [_client_scores(point, seeds) for point in points]
    references = _client_scores(alone, seeds) if alone else {}
    return [
        _row(section, name, records, references.get(name), [scores.get(name) for scores in own])
        for name, records in zip(table.names, table.records, strict=True)
    ]


def joining(section: Section, point: Point) -> Counter[Outcome]:
    """How many clients do better, worse or no differently than alone, and for how many one can't tell."""
    return Counter(row.scores[0][1].outcome for row in client_rows(section, [point]))


def group_rows(section: Section, series: Series, points: list[Point]) -> list[Row]:
    """Each group's score, against its own without DP."""

    def score(point: Point | None, key: tuple[str, str]) -> Estimate | None:
        groups = (group for cell in (point.cells if point else ()) for group in cell.groups)
        return Estimate.over_repeats(
            [(g.score, g.score_error) for g in groups if (g.column, g.name) == key], section.metric
        )

    sizes = {(group.column, group.name): group.test_rows for group in series.first.groups}
    return [
        _row(section, ": ".join(key), rows, score(series.plain, key), [score(point, key) for point in points])
        for key, rows in sizes.items()
    ]


def exposure(points: list[Point], kind: str) -> dict[str, list[Estimate | None]]:
    """The strongest attack's AUC at each point, on each of the `groups`, `classes` or `clients` of `Risk`."""
    runs: dict[str, list[list]] = {}
    for place, point in enumerate(points):
        risks = [cell.risk for cell in point.cells if cell.risk]
        for risk in risks[:1] if kind == "clients" and not point.data.clients_in_data else risks:
            for group in getattr(risk, kind):
                name = f"{group.column}: {group.name}" if group.column else group.name
                runs.setdefault(name, [[] for _ in points])[place].append((group.auc, group.auc_interval))
    return {name: [Estimate.averaged(own) for own in found] for name, found in runs.items()}


def _row(section: Section, name: str, rows: int, reference: Estimate | None, scores: list[Estimate | None]) -> Row:
    return Row(name, rows, reference, [(own, Comparison.of(own, reference, section.metric)) for own in scores])


def _client_scores(point: Point, seeds: list[int]) -> dict[str, Estimate | None]:
    """Simulated clients are dealt anew in each repeat. One repeat stands for them, with the spread of all."""
    spread = 0.0
    if not point.data.clients_in_data:
        overall = [value for cell in point.cells if (value := cell.value(headline(point.data))) is not None]
        seeds, spread = seeds[:1], stdev(overall) if len(overall) > 1 else 0.0
    runs: dict[str, list[tuple[float | None, float | None]]] = {}
    for cell in (cell for cell in point.cells if cell.seed in seeds):
        for name, score, error in _by_client(cell):
            runs.setdefault(name, []).append((score, None if error is None else math.hypot(error, spread)))
    return {name: Estimate.over_repeats(own, METRICS[headline(point.data)]) for name, own in runs.items()}


def _by_client(cell: Cell) -> list[tuple[str, float | None, float | None]]:
    if (table := cell.per_client) is None:
        return []
    errors = table.score_error or [None] * len(table.names)
    return list(zip(table.names, table.score or table.accuracy, errors, strict=False))
