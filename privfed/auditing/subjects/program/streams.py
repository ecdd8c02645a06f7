"""Whose records each step takes, and how they were drawn."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from privfed.auditing.recorder.tape import Event, Tape

EVERYONE = ""
_SHARED_MARKS = 0.25


@dataclass
class Stream:
    """The steps that take one party's `rows` in one way. `samples` are their rows, where those were seen.

    `how` and `rate` are what the program's own draws or loader say, if anything. `passes` number the steps' epochs.
    """

    party: str
    rows: int | None = None
    how: str | None = None
    rate: float | None = None
    place: str | None = None
    steps: list[int] = field(default_factory=list)
    samples: list[np.ndarray] = field(default_factory=list)
    passes: list[int] = field(default_factory=list)
    is_loaded: bool = False
    draws: list[int] = field(default_factory=list)


def parties_of_datasets(tape: Tape) -> list[str]:
    """Data sets that share records are one party's, and so are all that one node trains on."""
    datasets, passes = tape["dataset"], tape["pass"]
    firsts = {own["dataset"]: own for own in reversed(passes)}
    kinds = {(frozenset(own["marks"]) or number): number for number, own in reversed(list(enumerate(datasets)))}
    leaders = [kinds[frozenset(own["marks"]) or number] for number, own in enumerate(datasets)]
    marked = [(marks, number) for marks, number in kinds.items() if isinstance(marks, frozenset)][:300]
    for (ours, first), (theirs, second) in combinations(marked, 2):
        if len(ours & theirs) >= _SHARED_MARKS * min(len(ours), len(theirs)):
            old, new = leaders[first], leaders[second]
            leaders = [new if leader == old else leader for leader in leaders]
    trained = {leaders[passes[event["loader_pass"]]["dataset"]] for event in tape["trained"]}
    numbers = {leader: number for number, leader in enumerate(dict.fromkeys(leaders), 1)}
    names = []
    for number, leader in enumerate(leaders):
        node = firsts.get(number, {}).get("node")
        own = f"data set {numbers[leader]}"
        names.append(own if node is None else f"node {node}" + f"'s {own}" * (leader not in trained))
    return names


def sample_draws(tape: Tape) -> list[int | None]:
    """For each step, the draw that picked its rows. A kind that is made once only is a split, and no sample.

    A step that draws nothing goes on with the last one's sample.
    """
    draws, steps = tape["draw"], tape["step"]
    usual = Counter(kind for step in steps for kind in {_kind(draws[draw]) for draw in step["draws"]})
    found: list[int | None] = []
    for step, before in zip(steps, [None, *steps], strict=False):
        sized = [
            n for n in step["draws"] if draws[n]["size"] is not None and usual[_kind(draws[n])] >= min(2, len(steps))
        ]
        goes_on = before and before["node"] == step["node"] and before["scales"].keys() == step["scales"].keys()
        inherited = found[-1] if goes_on and not step["fetches"] else None
        found.append(max(sized, key=lambda n: (usual[_kind(draws[n])], draws[n]["rows"]), default=inherited))
    return found


def streams_of(tape: Tape, steps: list[int], is_client_level: bool) -> list[Stream]:
    """For these steps of the tape."""
    streams: dict[Any, Stream] = {}
    parties, sampled = parties_of_datasets(tape), sample_draws(tape)
    recurring = Counter(mark for draw in tape["draw"] for mark in draw["marks"])
    for step in steps:
        event, draw = tape["step"][step], sampled[step]
        own = f"node {event['node']}" if event["node"] is not None else EVERYONE
        drawn = None if draw is None else _of_draw(tape, draw, own, recurring)
        if is_client_level:
            found = [_of_clients(tape, event, own)]
        else:
            found = _of_loaders(tape, event, parties, drawn) or [drawn or Stream(own)]
        for part in found:
            stream = streams.setdefault((part.party, part.rows, part.how, part.rate, part.is_loaded), part)
            stream.steps.append(step)
            if stream is not part:
                stream.samples += part.samples
                stream.passes += part.passes
                stream.draws += part.draws
    return list(streams.values())


def _kind(draw: Event) -> tuple[str, str]:
    return draw["how"], draw["place"]


def _of_clients(tape: Tape, step: Event, party: str) -> Stream:
    """The server sees who sends, so noise that clients add gains nothing from their being sampled."""
    if step["node"] is not None:
        return Stream(party, 1, "all", 1.0)
    nodes = np.unique([tape["call"][call]["node"] for call in step["calls"]]).astype(int)
    everyone = len({call["node"] for call in tape["call"]} | set(nodes.tolist()))
    for draw in (tape["draw"][number] for number in reversed(step["draws"])):
        if draw["size"] == len(nodes) < draw["rows"] and draw["how"] in ("poisson", "fixed-size"):
            return Stream(party, draw["rows"], draw["how"], _rate(draw), draw["place"], samples=[nodes])
    return Stream(party, everyone, "chosen", samples=[nodes])


def _of_loaders(tape: Tape, step: Event, parties: list[str], drawn: Stream | None) -> list[Stream]:
    by_dataset = defaultdict(list)
    for fetch in step["fetches"]:
        by_dataset[tape["pass"][tape["fetch"][fetch]["loader_pass"]]["dataset"]].append(tape["fetch"][fetch])
    streams = []
    for dataset, fetches in by_dataset.items():
        rows, size = np.concatenate([tape.array(fetch["rows"]) for fetch in fetches]), tape["dataset"][dataset]["size"]
        loader = tape["pass"][number := fetches[0]["loader_pass"]]
        latest = tape["draw"][max(0, fetches[0]["draws"] - 4) : fetches[0]["draws"]]
        coins = [draw for draw in latest if draw["how"] in ("poisson", "count") and draw["rows"] == size]
        # A data set may be made for one step, from a sample that the program drew itself.
        if drawn and tape["draw"][drawn.draws[0]]["size"] == len(rows) == size < (drawn.rows or 0):
            streams.append(drawn)
            continue
        how, rate = loader["how"], coins[-1]["rate"] if coins and loader["how"] is None else None
        if how and len(np.unique(rows)) == size:
            how, rate = "all", 1.0
        streams.append(Stream(parties[dataset], size, how, rate, loader["place"], [], [rows], [number], True))
    return streams


def _of_draw(tape: Tape, number: int, node: str, recurring: Counter[int]) -> Stream:
    draw, before = tape["draw"][number], tape["draw"][max(0, number - 1)]
    marks = [mark for mark in draw["marks"] if recurring[mark] > 1]
    party = node or f"#{draw['rows']} {sum(marks)}"
    if (before["how"], before["rows"], draw["how"]) == ("count", draw["rows"], "fixed-size"):
        return Stream(party, draw["rows"], "poisson", before["rate"], draw["place"], draws=[number])
    samples = [tape.array(draw["picked"])] if "picked" in draw else []
    return Stream(party, draw["rows"], draw["how"], _rate(draw), draw["place"], samples=samples, draws=[number])


def _rate(draw: Event) -> float:
    return min(1.0, float(draw.get("rate", draw["size"] / draw["rows"])))
