"""The sensitivity check: how far a canary moved each sum, against what is accounted."""

import numpy as np

from accounting.statistics import ROUNDING
from attacks.audit import Check, Finding
from privfed.auditing.subjects.program.accounting import enter_mismatch
from privfed.auditing.subjects.program.evidence import Evidence
from privfed.auditing.subjects.program.parties import Course, Party

_WEAK, _NO_CLIPPING, _HEAVIER = 0.9, 20, 1.05


def check_sensitivity(parties: list[Party], evidence: Evidence) -> Check:
    """The sensitivity check, which compares a canary's largest shift of a sum with the accounted one."""
    check, tape = Check("sensitivity"), evidence.base.tape
    courses = [(party, course, kind) for party in parties for course in party.courses for kind in course.limits]
    party, course, kind = max(courses, key=lambda entry: _excess(entry[1], entry[2]))
    measured, limits = course.measured[kind], course.limits[kind]
    site = tape["site"][course.sites[0]]
    where = site["place"] + (f" (in {site['line']})" if site["line"] != site["place"] else "")
    ratios = np.nan_to_num(limits[:, 0] / course.counted)
    step = int(np.argmax(ratios if ratios.any() else limits[:, 0]))
    noise = 1 / max(float(limits[step, 0]), 1e-12)
    check.evidence = {"noise_multiplier": noise, "noise_added_at": where}
    check.summary = f"The noise at {where} measures {noise:.4g} times the most that one unit moved the sum"
    if ratios.any():
        check.evidence["bound_reached"] = reach = float(ratios[step])
        check.summary += (
            f"; {1 / course.counted[step]:.4g} is accounted, so the canary reached {reach:.0%} of the bound."
        )
        if reach > 1 + ROUNDING:
            remedy = "Clip each record's whole gradient to the noise's clip norm, and let no record change another's"
            remedy = "Clipping seems to be missing" if reach > _NO_CLIPPING else remedy
            when = f"In step {course.stream.steps[step] + 1:,}{party.whose}"
            text = (
                f"{when}, one record moves the sum {reach:.3g} times as far as is accounted: the noise multiplier at "
                f"{where} is {noise:.4g}, not {1 / course.counted[step]:.4g}. {remedy}."
            )
            enter_mismatch(check, evidence, Finding(text, subject=site["place"], client=party.name or None, size=reach))
    else:
        reached = "Different canaries moved it equally far, so they reached the bound"
        nearly = "Several canaries came within 10% of that, so the bound is taken to be 11% higher"
        nearly = (
            nearly if measured.is_nearly_capped and measured.is_exact else "No canary is known to have reached a bound"
        )
        check.summary += f". {reached if measured.is_capped else nearly}."
    if not measured.is_nearly_capped and ratios.max() < _WEAK:
        text = f"No two canaries moved the sum at {where} equally far, so another record may move it further."
        (check.doubts if measured.is_exact and not ratios.any() else check.warnings).append(text)
    if any(len(own.limits) > 1 and own.sampling.how != "all" for _, own, _ in courses):
        check.doubts.append("Gaussian and Laplace noise on one sample can't be priced together.")
    _note_limits(check, evidence)
    return check


def _excess(course: Course, kind: str) -> tuple[float, float]:
    least = course.limits[kind][:, 0]
    return float(np.nan_to_num(least / course.counted).max()), float(least.max())


def _note_limits(check: Check, evidence: Evidence) -> None:
    program, heavy = evidence.runner.program, evidence.heavy
    if any(not np.isfinite(values).all() for own in evidence.neighbours for values in own.shifts.values()):
        check.warnings.append("A record with large values makes the sum NaN or infinite, which gives it away.")
    if heavy and not heavy.run.has_failed and heavy.moved.any():
        step = int(np.argmax(heavy.moved))
        own, usual = (sum(values[step] for values in one.shifts.values()) for one in (heavy, evidence.neighbours[0]))
        if own > _HEAVIER * usual:
            check.warnings.append(
                "Updates are weighted by the sizes that clients report. One that reports 100 times its size moves the "
                f"sum {own / usual:.3g} times as far, which would break the claim. Weight them equally, or cap sizes."
            )
    if all(own.replaces for own in evidence.neighbours) and program.relation != "replace-one":
        check.limits.append(
            "The canary took another unit's place, and adding one is taken to move the sum half as far."
        )
    check.limits.append(
        f"A shortfall of noise under {ROUNDING:.0%} may pass, and so may one that only other units show."
    )
