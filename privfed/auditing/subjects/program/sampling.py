"""The sampling check: how each party's rows were drawn, against how they are accounted."""

from accounting.statistics import ROUNDING
from attacks.audit import Check, Finding
from privfed.auditing.recorder.tape import Tape
from privfed.auditing.subjects.program import samplers
from privfed.auditing.subjects.program.accounting import enter_mismatch
from privfed.auditing.subjects.program.evidence import Evidence
from privfed.auditing.subjects.program.parties import Course, Party


def check_sampling(parties: list[Party], evidence: Evidence) -> Check:
    """The sampling check, which compares the sampler and rate that were seen with those that are accounted."""
    check, program = Check("sampling", evidence={"alpha": samplers.LEVEL}), evidence.runner.program
    courses = [(party, course) for party in parties for course in party.courses]
    kinds = "; ".join(list(dict.fromkeys(course.sampling.words for _, course in courses))[:3])
    check.summary = f"{kinds[0].upper()}{kinds[1:]}."
    for party, course in courses:
        found, where = course.sampling, f" at {course.stream.place}" if course.stream.place else ""
        batches = f"The sampler{party.whose}{where} takes {found.words}{f': {found.detail}' * bool(found.detail)}."
        declared = program.sample_rate if program.sampler in (None, "poisson") else None
        rate, problem = course.counted_rate or declared, None
        if rate and rate < 1 and found.how != "poisson":
            problem = f"{batches} They are accounted as Poisson samples. Draw those, as Opacus's own loader does."
        elif rate and found.rates[0] > rate * (1 + ROUNDING):
            problem = f"{batches} They are accounted at {rate:.3g}. Give the accountant the real rate."
        elif rate and rate < 1 and _reuses(course, evidence.full.tape):
            problem = (
                f"One sample{party.whose}{where} serves several steps, which are accounted as fresh. Draw one a step."
            )
        if problem:
            enter_mismatch(check, evidence, Finding(problem, subject=course.stream.place, client=party.name or None))
        elif found.how in ("unknown", "weighted", "with replacement"):
            advice = "" if course.stream.rows else " If they are a known kind, give --sampler and --sample-rate."
            check.warnings.append(f"{batches} They are priced with no amplification.{advice}")
            if "more than once" in found.detail or found.how == "with replacement":
                check.doubts.append(f"{batches} A record that is in a step twice moves it further than was measured.")
        elif found.rates[0] != found.rates[1]:
            check.warnings.append(f"The rate{party.whose} had to be estimated. --sample-rate gives a tighter ε.")
        if check.findings:
            break
    check.warnings, check.doubts = check.warnings[:3], check.doubts[:3]
    single = [party for party in parties if party.steps == 1 and party.courses[0].sampling.how == "all"]
    if len(single) > 3 and not program.nodes:
        check.doubts.append("Each step has a data set of its own, and the recorder can't see how its rows were drawn.")
    return check


def _reuses(course: Course, tape: Tape) -> bool:
    steps = course.stream.steps
    return len(samplers.without_repeats(course.stream)) < len(steps) or any(
        len(tape["step"][s]["counted"]) > 1 for s in steps
    )
