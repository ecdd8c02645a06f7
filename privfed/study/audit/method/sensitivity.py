"""The sensitivity check: one more unit leaves the others' vectors alone, and moves each sum by at most the clip."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from accounting import ReplayError
from attacks.audit import Check, Finding
from privfed.study.audit.method.neighbours import PROBES, Handed, Neighbourhood, Run
from privfed.study.audit.method.target import Target

_SLACK, _ROUNDS = 1e-4, 3
_CLIP_FACTORS = (4, 0.05)


@dataclass(frozen=True)
class _Violation:
    """`may_be_rounding` where two runs are compared: float32 can flip a ReLU when a batch changes shape."""

    finding: Finding
    may_be_rounding: bool


def check_sensitivity(check: Check, target: Target, thorough: bool) -> None:
    longest, releases, runs, has_moved = 0.0, 0, 0, False
    for neighbourhood, probes in _plan(target, thorough):
        base = neighbourhood.run(None)
        for probe in probes:
            try:
                neighbour = neighbourhood.run(probe, base)
            except ReplayError as error:
                check.findings.append(Finding(f"With {probe} added, the releases differ: {error}."))
                continue
            seen = [_planted_norms(handed, neighbour) for handed in neighbour.handed.values()]
            longest = max([longest, *(norm for norms in seen for norm in norms if np.isfinite(norm))])
            releases, runs = releases + len(seen), runs + 1
            has_moved |= any(
                not torch.equal(h.total_sketch, base.handed[at].total_sketch) for at, h in neighbour.handed.items()
            )
            violations = list(_violations(target, probe, base, neighbour))
            certain = [violation.finding for violation in violations if not violation.may_be_rounding]
            found = certain or (_confirmed(check, neighbourhood, probe) if violations else [])
            if found and found[0].subject not in {finding.subject for finding in check.findings}:
                check.findings.append(found[0])
            if check.doubts:
                break
        if check.findings or check.doubts:
            break
    if releases and not has_moved:
        check.doubts.append(
            "No probe moved any release, so nothing was tested. The method must use small clients' records."
        )
    check.evidence |= {"neighbours": runs, "releases": releases, "longest_probe": longest}
    found_length = f"reached {longest:.5f} clip norms" if longest else "was zero or not recorded"
    check.summary = f"In {releases:,} releases on {runs} neighbours, a probe's own vector {found_length}."
    check.limits.append(
        f"Neighbours were small, with 2 steps to an inner loop and mostly {_ROUNDS} rounds. A fault that needs other "
        "records or longer training is unseen."
    )


def _plan(target: Target, thorough: bool) -> Iterator[tuple[Neighbourhood, Sequence[str]]]:
    """Every setting that is named like a clip norm is tried at other values too."""
    yield Neighbourhood(target, {}, _ROUNDS), PROBES if thorough else ("a huge record", "a NaN record")
    if not thorough:
        return
    clips = {name: value for name, value in target.cell.settings.items() if "clip" in name and type(value) is float}
    for factor in _CLIP_FACTORS if clips else ():
        scaled = {name: value * factor for name, value in clips.items()}
        yield Neighbourhood(target, scaled, _ROUNDS), ("a mislabelled record", "a huge record")
    yield Neighbourhood(target, {}, None), ("a mislabelled record",)


def _confirmed(check: Check, neighbourhood: Neighbourhood, probe: str) -> list[Finding]:
    exact, target = replace(neighbourhood, exact=True), neighbourhood.target
    try:
        base = exact.run(None)
        violations = list(_violations(target, probe, base, exact.run(probe, base)))
        is_random = violations and any(_violations(target, probe, base, exact.run(None, base, shaken=True)))
    except Exception as error:
        check.doubts.append(
            f"With {probe} added, other units' vectors change. Telling that from rounding takes a run in float64, "
            f"which raised {type(error).__name__}: {str(error)[:200]}"
        )
        return []
    if is_random:
        check.doubts.append(
            "Units' vectors depend on a global random generator, or blow up rounding errors, so those of two "
            "neighbours can't be compared. Draw from the federation's streams, or use nn.Dropout."
        )
        return []
    return [violation.finding for violation in violations]


def _violations(target: Target, probe: str, base: Run, neighbour: Run) -> Iterator[_Violation]:
    added = f"a client with copies of {probe}" if target.is_client_level else probe
    for (party, position), ours in neighbour.handed.items():
        for text, size, may_be_rounding in _compare(base.handed[party, position], ours, neighbour):
            client, number = target.party_name(party), (ours.round or 0) + 1
            text = f"With {added} added, release {ours.name!r} ({client}, round {number}) {text}."
            yield _Violation(Finding(text, subject=ours.name, round=number, client=client, size=size), may_be_rounding)


def _compare(before: Handed, after: Handed, neighbour: Run) -> Iterator[tuple[str, float, bool]]:
    is_planted = np.isin(after.units, neighbour.planted)
    if not after.total_sketch.isfinite().all():
        yield "is not finite, which reveals the probe whatever the noise", np.inf, False
        return
    if (
        after.norms is not None
        and len(after.norms)
        and not (size := float(after.norms.max()) / after.clip) <= 1 + _SLACK
    ):
        yield f"holds a vector of {size:.4g} clip norms after clipping", size, False
    if not np.array_equal(after.units[~is_planted], before.units):
        yield (
            "samples other units than it does without the probe",
            len(np.setxor1d(after.units[~is_planted], before.units)),
            False,
        )
        return
    if after.sketches is not None and before.sketches is not None and len(before.units):
        changes = (after.sketches[~torch.from_numpy(is_planted)] - before.sketches).norm(dim=1) / after.clip
        if (size := float(changes.max())) > _SLACK:
            changed = int((changes > _SLACK).sum())
            yield f"has {changed} other unit(s) whose vectors change, by up to {size:.2g} clip norms", size, True
    # A sketch's length is only approximate, so it gets more room.
    if after.total is not None and before.total is not None:
        size, room = float((after.total.double() - before.total).norm()) / after.clip, 1 + _SLACK
    else:
        size, room = float((after.total_sketch - before.total_sketch).norm()) / after.clip, 1.4
    if size > room * int(is_planted.sum()) + _SLACK:
        yield f"moves by {size:.4g} times its declared sensitivity", size, True


def _planted_norms(handed: Handed, run: Run) -> list[float]:
    return (
        []
        if handed.norms is None
        else (handed.norms.numpy()[np.isin(handed.units, run.planted)] / handed.clip).tolist()
    )
