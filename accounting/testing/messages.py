"""What a failure says, and what a pass says about its own limits."""

import math
import reprlib
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from accounting.testing.evidence import Claim, Evidence, PairTest, least_epsilon

_EXCESS = 0.5


def describe(found: Evidence, inputs: Sequence[Any], claim: Claim) -> str:
    claimed = f"{claim.epsilon:g}" + (f" at δ = {claim.delta:g}" if claim.delta else "")
    digits = 2 if found.epsilon > claim.epsilon + 0.01 else 4
    shown = math.floor(found.epsilon * 10**digits) / 10**digits
    lines = [f"ε is at least {shown}, above the claimed {claimed}", describe_event(found, inputs)]
    if found.event.artefact:
        lines.append(
            "  The cause is a floating-point artefact: the output's last bits depend on the input. Events that ignore "
            "them did not refute the claim. Draw the noise on a fixed grid, or round the output to one."
        )
    return "\n".join(lines)


def describe_event(found: Evidence, inputs: Sequence[Any]) -> str:
    chances = (
        f"  chance {count / found.runs:.3g} ({count:,} of {found.runs:,} runs) on the {side} input, {show_input(data)}"
        for side, count, data in zip(("first", "second"), found.counts, inputs, strict=True)
    )
    return "\n".join([f"  event: {found.event.text}", *chances])


def describe_pass(test: PairTest, where: str) -> str:
    shown, claimed = max((found.epsilon for found in test.evidence), default=0.0), test.claim.epsilon
    text = (
        f"ε = {claimed:g} is not refuted {where} {len(test.sides[0]):,} runs a side show ε ≥ {shown:.2f}, "
        "which is a lower bound and no estimate."
    )
    if (gross := rarest_seen(test, math.inf)) is None:
        return f"{text} They are too few to show any leak."
    text += f" They are too few to show a leak through an event with a chance below {gross:.2g}"
    if (slight := rarest_seen(test, claimed + _EXCESS)) is None:
        return f"{text}, or a true ε of {claimed + _EXCESS:g} through any event."
    return f"{text}, or a true ε of {claimed + _EXCESS:g} through one below {slight:.2g}."


def rarest_seen(test: PairTest, true_epsilon: float) -> float | None:
    """The least chance of an event with this loss whose expected counts would have refuted in the last round."""
    runs, level = test.last_round
    delta = test.claim.delta
    for more in np.unique(np.geomspace(1, runs, 120).round().astype(int)).tolist():
        fewer = round(max(more - delta * runs, 0) * math.exp(-true_epsilon))
        if least_epsilon(more, fewer, runs, delta, level) > test.claim.epsilon:
            return more / runs
    return None


def show_input(data: Any) -> str:
    """A long input of few distinct rows is written as a sum of repeats, so that the row that differs shows."""
    short = reprlib.Repr()
    short.maxlist = short.maxtuple = short.maxset = short.maxdict = 40
    short.maxstring = short.maxother = 200
    data = data.tolist() if isinstance(data, np.ndarray | np.generic) else data
    if isinstance(data, list) and len(data) > 12:
        repeats = [(row, len(list(same))) for row, same in groupby(map(short.repr, data))]
        if len(repeats) <= 4:
            return " + ".join(f"[{row}]" + (f" * {count}" if count > 1 else "") for row, count in repeats)
    return short.repr(data)
