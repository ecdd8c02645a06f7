"""The execution check: did the program run, and could the recorder follow it?"""

from pathlib import Path

from attacks.audit import Check
from privfed.auditing.subjects.program.evidence import Evidence
from privfed.auditing.subjects.program.runs import Run
from privfed.auditing.subjects.program.shifts import has_noise

_GIVE_DATA = "Name its data file with --data, so that a canary can be put there."


def check_recording(check: Check, full: Run) -> None:
    """Enter in `check` why the recorded run can't be judged, if it failed or could not be followed."""
    tape = full.tape
    failed = [event for event in tape["client failed"] if event["type"].startswith("train")]
    network = "".join(
        f" It asked for the network ({e['host']}, at {e['place']}), which is off." for e in tape["network"][:1]
    )
    # A framework may be imported for its data sets alone, by a program that trains in torch.
    frameworks = [] if tape["trained"] and tape["release"] else tape["framework"]
    check.limits += [f"Anything that is computed in {e['what']}, imported at {e['place']}." for e in tape["framework"]]
    if tape["unfollowed"] or frameworks:
        event = [*tape["unfollowed"], *frameworks][0]
        check.doubts.append(f"The recorder can't follow {event['what']}, which the program uses at {event['place']}.")
    elif full.has_failed:
        check.doubts.append(f"The program {full.ending}.{network}{_last_lines(full)}")
    elif failed:
        check.doubts.append(f"A client's training raised {failed[0]['error']}.{network}{_last_lines(full)}")
    elif not tape["release"]:
        blind = "".join(f" With this torch it can't see {event['what']}." for event in tape["blind"])
        check.doubts.append(
            "No release was found: the recorder saw no Gaussian or Laplace noise from torch, NumPy or `random` being "
            f"added to anything. The program may add none, or draw it in another way.{blind}"
        )
    check.warnings += [f"A client's {e['type']} raised {e['error']}." for e in tape["client failed"][:1] if not failed]
    check.warnings += [network.strip()] * bool(network and not check.doubts)
    outside = [
        e["path"]
        for e in (*tape["saved"], *tape["written"])
        if not Path(e["path"]).is_relative_to(Path(full.plan.root).parent)
    ]
    if outside := [path for path in outside if Path(path).exists()]:
        check.warnings.append(
            f"The program wrote {outside[0]}, outside its folder. That now holds an audit's run: discard it."
        )


def check_replays(check: Check, evidence: Evidence) -> None:
    """Enter in `check` how many steps were replayed, and any replay that failed."""
    program, full, base = evidence.runner.program, evidence.full, evidence.base
    noisy = [[step for step in run.tape["step"] if has_noise(step, evidence.sites)] for run in (full, base)]
    steps, replayed = len(noisy[0]), sum(step["is_taped"] for step in noisy[1])
    share = "all" if replayed == steps else f"{replayed:,}"
    check.summary = f"It ran to its end{f', and {share} of its {steps:,} noisy steps were replayed' * bool(steps)}."
    check.evidence |= {"steps_recorded": steps, "steps_replayed": replayed}
    if replayed < steps:
        early, late, _ = base.plan.cut or (replayed, 0, 0)
        others = f", one step of each epoch after them, and up to {late:,} of the last epoch" if late else ""
        check.limits.append(
            f"The first {early:,} steps were replayed{others}. The rest were counted, with their scales."
        )
    check.doubts += [f"With a canary, the program {run.ending}.{_last_lines(run)}" for run in evidence.failures[:1]]
    for neighbour in evidence.neighbours:
        if any(not event["is_beyond"] for event in neighbour.run.tape["diverged"]):
            place = neighbour.run.tape["diverged"][0]["place"]
            check.doubts.append(f"With {neighbour.name}, noise is added at {place} where the recording added none.")
    has_source = any(neighbour.on is None for neighbour in evidence.neighbours)
    if program.is_client_level:
        check.doubts += ["No canary client moved anything that gets noise."] * (not evidence.sites and not check.doubts)
    elif program.data and not has_source and not evidence.failures:
        check.doubts.append(
            f"No canary in {program.data.name} moved anything that gets noise, with the same rows drawn. If the "
            "program takes the file's path as an argument, write {data} for it."
        )
    elif not program.data and not evidence.has_loader_canary:
        loader = "an iterable data set, which the recorder can't follow" if full.tape["iterable"] else "no DataLoader"
        check.doubts.append(f"The program's noisy steps use {loader}. {_GIVE_DATA}")
    elif not evidence.sites and not check.doubts:
        check.doubts.append("No release was found: no canary moved anything that gets Gaussian or Laplace noise.")
    elif not program.data:
        check.limits.append("Work before the DataLoader, such as scaling by the data's own mean. --data covers it.")
    check.limits.append("Branches that this run did not take. Dropout is off and the GPU hidden during an audit.")


def _last_lines(run: Run) -> str:
    return "\n    ".join([" Its last lines of output:", *run.last_lines]) if run.last_lines else ""
