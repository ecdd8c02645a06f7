"""The flow check: with every noisy value pinned, nothing that leaves the program may change with the canary."""

from collections import defaultdict

from attacks.audit import Check, Finding
from privfed.auditing.subjects.program.evidence import Evidence, Neighbour
from privfed.auditing.subjects.program.output_leaks import differences, enter_leaks, line_that_names
from privfed.auditing.subjects.program.outputs import Name
from privfed.auditing.subjects.program.streams import parties_of_datasets
from privfed.auditing.subjects.program.training_leaks import leaks_in_training

_KINDS = {"print": "print statement", "log": "log statement", "file": "file", "message": "message type"}


def check_flow(evidence: Evidence) -> Check:
    """The flow check, which compares each neighbour's training and outputs with the recorded run's."""
    check, compared = Check("flow"), [own for own in evidence.neighbours if own.shows_outputs]
    base = evidence.base
    for neighbour in compared:
        inner = leaks_in_training(neighbour, evidence)
        changed = [name for name in _names(neighbour) if differences(neighbour, name)]
        if (inner or changed) and not is_repeatable(evidence):
            return check.skip("The program does not repeat itself, so no difference can be put down to the canary.")
        lost = {draw["size"]: draw["place"] for draw in base.tape["lost draw"]}
        sizes = neighbour.drift[1].values() if neighbour.drift else lost if neighbour.spilt else ()
        if unfollowed := [lost[size] for size in sizes if size in lost]:
            check.doubts.append(
                f"The weights change with {neighbour.name}, but the draw at {unfollowed[0]} may be noise that the "
                "recorder can't follow. Add Gaussian or Laplace noise from torch or NumPy, and only scale it."
            )
            break
        check.findings += inner[:1]
        enter_leaks(check, neighbour, changed, lost, evidence)
        if check.findings:
            break
    _public_sizes(check, evidence)
    check.warnings = list(dict.fromkeys(check.warnings))
    counts = defaultdict(set)
    for name in base.outputs:
        counts[name.way].add(name.name)
    check.evidence = {f"{way}s_compared": len(names) for way, names in counts.items()}
    listed = ", ".join(f"{len(names)} {_KINDS[way]}{'s' * (len(names) > 1)}" for way, names in counts.items())
    check.summary = f"Compared with the noise pinned: the weights{', ' * bool(listed)}{listed}."
    if base.tape["weights"] == []:
        check.summary = f"Compared with the noise pinned: {listed or 'nothing, as the program has no output'}."
    if any(own.run.ending == "stopped" for own in compared) and not check.findings:
        check.doubts.append(
            "The replay ended before the program did, so its last outputs are unseen. Raise --replay-steps."
        )
    return check


def is_repeatable(evidence: Evidence) -> bool:
    """Whether a replay with no canary trained exactly as the recorded run did."""
    null = evidence.null
    return not (null.run.has_failed or null.run.tape["diverged"] or null.moved.any() or null.rescaled or null.drift)


def _names(neighbour: Neighbour) -> list[Name]:
    return list(neighbour.base.outputs | neighbour.run.outputs)


def _public_sizes(check: Check, evidence: Evidence) -> None:
    tape, program = evidence.full.tape, evidence.runner.program
    sizes = {dataset["size"] for dataset in tape["dataset"]} | {draw["rows"] for draw in tape["draw"]}
    is_local = {"num-examples", "num_examples"} & set(program.local)
    if not program.is_client_level and not is_local and any(reply["size"] in sizes for reply in tape["reply"]):
        place = line_that_names(program.folder, "num-examples")
        text = f"Clients send their exact number of records{f' ({place})' * bool(place)}. Send a size that is public."
        if program.strict:
            check.findings.append(Finding(text, subject="num-examples"))
        else:
            check.warnings.append(text)
    parties = parties_of_datasets(tape)
    noisy = {
        parties[tape["pass"][tape["fetch"][f]["loader_pass"]]["dataset"]] for s in tape["step"] for f in s["fetches"]
    }
    plain = [
        own for event in tape["trained"] if parties[(own := tape["pass"][event["loader_pass"]])["dataset"]] not in noisy
    ]
    if plain and not program.nodes:
        check.warnings.append(
            f"The loader at {plain[0]['place']} is trained on without noise. Its data must be public."
        )
