"""What the terminal and the page say of the attacks on a recorded update."""

from dataclasses import replace

from reports import wording as words
from reports.results import Results
from reports.summary import AttackSummary, Point, Series

_ASSUMED = (
    '"Resisted" assumes that the client trained as the control did: from a fresh optimizer, with all its records in '
    "each step, and no dropout beyond the model's own. Noise can hide minibatches, a warm optimizer or other dropout, "
    "and the control then shows nothing."
)


def verdict(attack: AttackSummary) -> str:
    """One attack's result in a word or two."""
    if attack.first.succeeded:
        return "leaks"
    if attack.first.inconclusive:
        return "inconclusive"
    return "not scored" if attack.auc is None and attack.recovery is None else "resisted"


def headline(results: Results) -> str:
    """Whether the update leaks."""
    attacks = Point(results.cells, results.data).attacks
    verdicts = [verdict(attack) for attack in attacks]
    if won := [attack.first.name for attack in attacks if attack.first.succeeded]:
        *rest, last = (words.attack_names([name]) for name in won)
        return f"It leaks: {' and '.join(filter(None, (', '.join(rest), last)))} clearly beat a guess."
    if "resisted" in verdicts:
        unsure = f" {count} of {len(attacks)} showed nothing." if (count := verdicts.count("inconclusive")) else ""
        return f"No attack clearly beat a guess, which is no evidence of privacy.{unsure}"
    if not attacks:
        return "Inconclusive: no attack could be scored. Give candidates, with their members marked."
    if results.study.get("candidates"):
        return "Inconclusive: no attack beat a guess, and no control shows that one should have."
    if "not scored" in verdicts:
        return "Without candidates nothing can be scored. Compare reconstructions.npz with the client's records."
    return "Inconclusive: without candidates nothing can be scored, and a poor reconstruction would show nothing."


def with_stronger_membership(series: Series) -> Series:
    """The series with only the attack of the highest AUC. There are no shadows to choose it on."""
    assert series.plain is not None
    cell = series.plain.first
    scored = sorted((attack for attack in cell.attacks if attack.auc is not None), key=lambda own: own.auc or 0)
    return replace(series, plain=Point([cell.model_copy(update={"attacks": scored[-1:]})], series.plain.data))


def reasons(results: Results) -> dict[str, str]:
    """Each reason for an inconclusive result, and what "resisted" assumes, with the titles of its attacks."""
    names: dict[str, list[str]] = {}
    for attack in Point(results.cells, results.data).attacks:
        if reason := _ASSUMED if verdict(attack) == "resisted" else attack.first.note:
            names.setdefault(reason, []).append(attack.first.name)
    return {reason: words.capital(words.attack_names(own)) for reason, own in names.items()}


def notes(results: Results) -> list[str]:
    """What was assumed and seen, apart from those reasons."""
    given = reasons(results)
    return [note for note in results.cells[0].notes if note not in given]
