"""Neighbours that add a canary to the program's batches."""

from collections import defaultdict

import numpy as np

from privfed.auditing.recorder.tape import Event, Tape
from privfed.auditing.subjects.program.evidence import Evidence, Neighbour
from privfed.auditing.subjects.program.runs import Run
from privfed.auditing.subjects.program.streams import parties_of_datasets, sample_draws

_LEFT_OUT, _MOST_IN_A_PASS = 5, 16


def try_batches(evidence: Evidence) -> None:
    """Replay the program with a canary in its batches, and add what was seen to `evidence`."""
    planted, on = _plants(evidence.base)
    if not planted:
        return
    tape, found = evidence.base.tape, None
    evidence.has_loader_canary = any(key.startswith("fetch") for key in planted)
    name = "a canary record" if evidence.has_loader_canary else "one more record"
    for mildness in range(3 if evidence.has_loader_canary else 1):
        found = evidence.replay(name, "Replaying with a canary in its batches", planted=planted, mildness=mildness)
        if not found.run.has_failed:
            break
    assert found is not None
    is_fixed = evidence.has_loader_canary and _has_fixed_batches(tape)
    found.on = _steps_with(found, on)
    is_upset = found.run.has_failed or found.rescaled or found.drift or found.spilt or found.run.tape["diverged"]
    if is_fixed and is_upset:
        # Batches of a fixed size may be divided by, so the canary takes another record's place.
        for mildness in (0, 2):
            title = "Replaying with a canary in another's place"
            found = evidence.replay(name, title, planted=planted, replaces=True, mildness=mildness)
            if not found.run.has_failed:
                break
        found.on, found.replaces = _steps_with(found, on), True
    evidence.keep(found)


def _has_fixed_batches(tape: Tape) -> bool:
    """All are of one size, but for a remainder."""
    sizes = defaultdict(set)
    for step in tape["step"]:
        fetches = [tape["fetch"][fetch] for fetch in step["fetches"]]
        if fetches:
            rows = tape["dataset"][tape["pass"][fetches[-1]["loader_pass"]]["dataset"]]["size"]
            sizes[rows].add(sum(fetch["rows"]["shape"][0] for fetch in fetches))
    return all(len(own) < 3 for own in sizes.values()) and not any(draw["how"] == "poisson" for draw in tape["draw"])


def _steps_with(found: Neighbour, on: dict[int, list[tuple[str, int]]]) -> set[int]:
    tape = found.run.tape
    return {step for step, own in on.items() if any((tape.at(*event) or {}).get("planted") for event in own)}


def _plants(base: Run) -> tuple[dict[str, int], dict[int, list[tuple[str, int]]]]:
    """Where canaries go, and the events of each step. Some steps get none, which shows what a record leaves behind."""
    tape, planted, events = base.tape, dict[str, int](), {}
    steps = [(number, step) for number, step in enumerate(tape["step"]) if step["is_taped"]]
    sampled, parties = sample_draws(tape), parties_of_datasets(tape)
    party_of = [parties[tape["pass"][fetch["loader_pass"]]["dataset"]] for fetch in tape["fetch"]]
    # Noise that follows a test set's batches is no privacy of theirs: it may make up the next client's data.
    if trained := {parties[tape["pass"][event["loader_pass"]]["dataset"]] for event in tape["trained"]}:
        steps = [(n, step) for n, step in steps if all(party_of[fetch] in trained for fetch in step["fetches"])]
    left_out = np.random.default_rng(base.plan.seed).random(len(steps)) < 1 / _LEFT_OUT
    left_out[:3], last = [False, False, True][: len(steps)], set()
    for (number, step), is_left_out in zip(steps, left_out, strict=True):
        own = [("fetch", fetch) for fetch in step["fetches"]]
        if not tape["fetch"] and (draw := sampled[number]) is not None and tape["draw"][draw]["how"] == "poisson":
            own = [("draw", draw)]
        events[number] = own
        last |= {tape["fetch"][fetch]["loader_pass"] for fetch in step["fetches"][-1:]}
        if own and not (is_left_out and len(steps) > 3):
            planted.setdefault("{} {}".format(*own[-1]), len(planted))
    return planted | _in_other_passes(base, [step for _, step in steps], last), events


def _in_other_passes(base: Run, steps: list[Event], last: set[int]) -> dict[str, int]:
    """Those over the same records, as for a training accuracy or a warm-up. The passes in `last` have theirs."""
    tape, planted, parties = base.tape, {}, parties_of_datasets(base.tape)
    used = {tape["fetch"][fetch]["loader_pass"] for step in steps for fetch in step["fetches"]}
    private = {parties[tape["pass"][number]["dataset"]] for number in used}
    if base.plan.flower:
        private |= {parties[tape["pass"][event["loader_pass"]]["dataset"]] for event in tape["trained"]}
    counts: dict[int, int] = defaultdict(int)
    others = {event["loader_pass"] for event in tape["used"]} - last
    for number, fetch in enumerate(tape["fetch"]):
        own_pass = fetch["loader_pass"]
        if own_pass in others and parties[tape["pass"][own_pass]["dataset"]] in private:
            counts[own_pass] += 1
            if counts[own_pass] <= (1 if own_pass in used else _MOST_IN_A_PASS):
                planted[f"fetch {number}"] = 4 * counts[own_pass] if counts[own_pass] % 2 else 1
    return planted
