"""What changes with a canary inside the training: scales, weights, other records, and the number of steps."""

from attacks.audit import Finding
from privfed.auditing.subjects.program.evidence import Evidence, Neighbour
from privfed.auditing.subjects.program.output_leaks import PINNED, some_of
from privfed.auditing.subjects.program.shifts import has_noise


def leaks_in_training(neighbour: Neighbour, evidence: Evidence) -> list[Finding]:
    """What differs in the training itself."""
    tape, found, cause = evidence.base.tape, [], neighbour.name
    known = {(event["place"], event["size"]) for event in tape["divisor"]}
    divisors = [
        event["place"] for event in neighbour.run.tape["divisor"] if (event["place"], event["size"] - 1) in known
    ]
    remedy = f" {divisors[0]} divides by the batch's real size. Divide by its expected size." if divisors else ""
    if neighbour.rescaled:
        step, site, factor = neighbour.rescaled
        change = f"changes by {min(factor - 1, 99):.2%} with {cause}"
        text = f"In step {step + 1:,}, the scale of the noise at {tape['site'][site]['place']} {change}."
        advice = remedy or " Take no divisor, clip norm or scale from the raw data."
        found.append(Finding(text + advice, subject=tape["site"][site]["place"], size=factor))
    if coupled := _other_rows_changed(neighbour):
        text = f"With {cause}, the inputs of {coupled[0]} other records change in one batch at {coupled[1]}."
        found.append(Finding(f"{text} Scale and encode with public figures, not the data's own.", subject=coupled[1]))
    place = tape["site"][min(neighbour.sites)]["place"] if neighbour.sites else None
    if neighbour.drift:
        step, tensors = neighbour.drift
        text = f"After step {step + 1:,} at {place}, the model changes in {some_of(list(tensors))} with {cause}"
        text += f", {PINNED}."
        advice = remedy or " A part gets no noise, is trained without it elsewhere, or is scaled by a raw value."
        found.append(Finding(text + advice, subject=place))
    if neighbour.spilt and not evidence.runner.program.is_client_level:
        step = neighbour.spilt[0]
        text = f"The sum of step {step + 1:,} at {place} changes with {cause} in earlier steps, {PINNED}."
        advice = remedy or " A sum is not cleared, momentum comes before the noise, or the update uses a raw value."
        found.append(Finding(text + advice, subject=place))
    moved = [own for own, step in zip(neighbour.moved, tape["step"], strict=False) if has_noise(step, neighbour.sites)]
    if neighbour.on is None and all(moved) and len(moved) > 20 and _is_sampled(evidence):
        text = f"Every step's sum at {place} changes with {cause}, though few batches hold that row."
        found.append(Finding(f"{text} Scale and encode with public figures, not the data's own.", subject=place))
    ends_early = neighbour.run.ending == "finished" and len(neighbour.run.tape["release"]) < len(tape["release"])
    if ends_early or any(event["is_beyond"] for event in neighbour.run.tape["diverged"]):
        text = f"The number of noisy steps at {place} changes with {cause}, {PINNED}."
        found.append(Finding(f"{text} Stop or skip by noisy values or public data alone.", subject=place))
    return found


def _is_sampled(evidence: Evidence) -> bool:
    tape = evidence.base.tape
    sized = [draw["size"] / draw["rows"] for draw in tape["draw"] if draw["size"] is not None]
    orders = sum(draw["how"] == "shuffle" for draw in tape["draw"])
    steps = len(tape["step"])
    return not tape["fetch"] and ((2 * len(sized) > steps and max(sized) < 0.7) or 2 <= orders <= steps / 3)


def _other_rows_changed(neighbour: Neighbour) -> tuple[int, str] | None:
    if neighbour.on is not None:
        return None
    tape = neighbour.base.tape
    for old, new in zip(tape["fetch"], neighbour.run.tape["fetch"], strict=False):
        changed = sum(a != b for a, b in zip(old["digests"] or (), new["digests"] or (), strict=False))
        if changed > 2 and tape["pass"][old["loader_pass"]]["how"] != "with replacement":
            return changed - 1, tape["pass"][old["loader_pass"]]["place"]
    return None
