"""The noise check: the recorded noise itself, and whether its seed can be guessed."""

from collections import defaultdict

import numpy as np

from accounting import statistics
from attacks.audit import Check, Finding
from attacks.audit.probe.noise_tests import as_normal
from privfed.auditing.subjects.program.evidence import Evidence

LEVEL = 1e-7
"""Of each test. An audit makes three for each place that adds noise."""

_MOST_RELEASES, _COMPARED, _LEAST_DISTINCT = 3000, 32, 0.9


def check_noise(evidence: Evidence) -> Check:
    """The noise check, which tests the recorded draws and how they were seeded."""
    check, tape, sites = Check("noise", evidence={"alpha": LEVEL}), evidence.full.tape, evidence.sites
    releases = [release for release in tape["release"] if release["site"] in sites][:_MOST_RELEASES]
    heads = [tape.array(release["head"]).astype(np.float64) for release in releases]
    by_site = defaultdict(list)
    for release, head in zip(releases, heads, strict=True):
        is_laplace = tape["site"][release["site"]]["kind"] == "laplace"
        by_site[release["site"]].append(as_normal(head / 2**0.5, True) if is_laplace else head)
    check.evidence["values_tested"] = sum(map(len, heads))
    check.summary = f"{check.evidence['values_tested']:,} values of {len(releases):,} additions of noise were tested."
    flat = [own for own, head in zip(releases, heads, strict=True) if len(head) > 1 and head[0] and not np.ptp(head)]
    if repeat := None if flat else _repeated(heads):
        first, second = (releases[place] for place in repeat)
        steps = {first["step"] + 1, second["step"] + 1}
        when = (
            f"Steps {min(steps):,} and {max(steps):,} add"
            if len(steps) > 1
            else f"Two tensors of step {min(steps):,} get"
        )
        place = tape["site"][second["site"]]["place"]
        text = f"{when} the same noise at {place}, so a difference cancels it. Draw it afresh, and seed at most once."
        check.findings.append(Finding(text, subject=place, size=1))
    for release in flat[:1]:
        place = tape["site"][release["site"]]["place"]
        text = f"One number is added to every value at {place}, so their differences have no noise. Draw one for each."
        check.findings.append(Finding(text, subject=place))
    for site, own in by_site.items() if not check.findings else ():
        if problem := _wrong_shape(np.concatenate(own)):
            place = tape["site"][site]["place"]
            check.findings.append(Finding(f"The noise at {place} {problem}", subject=place))
    for step in tape["step"]:
        if silent := [int(site) for site, scale in step["scales"].items() if int(site) in sites and scale == 0]:
            place = tape["site"][silent[0]]["place"]
            check.findings.append(Finding(f"The noise at {place} is 0 in step {step['number'] + 1:,}.", subject=place))
            break
    _check_seeds(check, evidence)
    used = {fetch for step in tape["step"] for fetch in step["fetches"]}
    trained = {tape["fetch"][fetch]["loader_pass"] for fetch in used}
    for number, fetch in enumerate(tape["fetch"]):
        if number not in used and fetch["rows"]["shape"] == [0] and fetch["loader_pass"] in trained:
            check.warnings.append(f"An empty batch at {tape['pass'][fetch['loader_pass']]['place']} got no noisy step.")
            break
    if idle := [site["place"] for number, site in enumerate(tape["site"]) if number not in sites]:
        check.limits.append(f"No canary moved what gets noise at {'; '.join(idle[:3])}, so that is not priced.")
    return check


def _repeated(heads: list[np.ndarray]) -> tuple[int, int] | None:
    """Long draws are compared by correlation. Short ones must be equal, twice over if they are single numbers."""
    long = [place for place, head in enumerate(heads) if len(head) >= _COMPARED]
    if long and (alike := statistics.correlated_rows(np.array([heads[place][:_COMPARED] for place in long]), LEVEL)):
        return long[alike[0]], long[alike[1]]
    seen: dict[tuple[float, ...], int] = {}
    for place, head in enumerate(heads):
        values = np.concatenate(heads[place : place + 3])[:3] if len(head) < 3 else head[:3]
        if len(values) == 3 and values.all() and seen.setdefault(tuple(values.round(5)), place) != place:
            return seen[tuple(values.round(5))], place
    return None


def _wrong_shape(values: np.ndarray) -> str | None:
    if len(values) < 2:
        return None
    some = values[:5000]
    if len(some) >= 500 and len(np.unique(some)) < _LEAST_DISTINCT * len(some):
        return "has less precision than float32, so the sum's last bits survive it. Draw it in the sum's precision."
    least, most = statistics.deviation_limits(np.sum(values**2), len(values), LEVEL)
    if most < 1 - statistics.ROUNDING:
        return f"has {np.sqrt(np.mean(values**2)):.3g} times its stated scale, so its draws are not independent."
    if least <= 1 + statistics.ROUNDING and (distance := statistics.distance_from_normal(values, LEVEL)):
        return f"is not of the distribution that its draws state (distance {distance:.3f})."
    return None


def _check_seeds(check: Check, evidence: Evidence) -> None:
    seeds = [event for event in evidence.full.tape["guessable"] if event["site"] in evidence.sites]
    if not seeds:
        return
    seed = seeds[0]
    what = "the clock" if seed["why"] == "clock" else f"the constant or small number {seed['value']}"
    text = (
        f"The noise comes from a generator whose seed is {what} ({seed['place']}). Whoever guesses it can subtract the "
        "noise. For a real run, leave the noise's generator unseeded."
    )
    if evidence.runner.program.strict:
        check.findings.append(Finding(text, subject=seed["place"]))
    else:
        check.warnings.append(text)
