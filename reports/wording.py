"""Numbers and findings in words."""

import math

from reports.summary import AttackSummary, Estimate, Point, Section, Series

_LOOKS_IDENTICAL = 40
LEVELS = {"record": "Record-level DP", "client": "Client-level DP", "none": "Without DP"}
ATTACKS = {
    "loss": "loss threshold",
    "lira": "LiRA",
    "lira-offline": "LiRA, offline",
    "rmia": "RMIA",
    "rmia-offline": "RMIA, offline",
    "analytic": "analytic inversion",
    "cosine": "cosine inversion",
    "labels": "label recovery",
    "fedmia-loss": "FedMIA I",
    "fedmia-cosine": "FedMIA II",
    "local-models": "RMIA on local models",
    "trajectory": "loss trajectory",
    "synthetic-set": "nearest synthetic record",
    "logits": "student of the logits",
    "class-vectors": "LiRA on class vectors",
    "embeddings": "LiRA on embeddings",
    "prompt-loss": "denoising loss",
    "loss-drop": "membership by the fall in loss",
    "update-cosine": "membership by cosine",
    "whole-client": "membership of a whole client",
    "batch": "batch inversion",
    "multi-step": "inversion of several steps",
    "warm-up-study": "warm-up inversion, study record",
    "warm-up-quiz": "warm-up inversion, quiz record",
    "imprint-sum": "imprint through a sum",
    "nearest-record": "nearest-record search",
}


def attack_name(attack: AttackSummary) -> str:
    """An attack's title. A user's own is called by its name."""
    return ATTACKS.get(attack.first.name, attack.first.name)


def attack_names(names: list[str]) -> str:
    """The titles of several attacks, as a list in words."""
    return "; ".join(ATTACKS.get(name, name) for name in names)


def at_epsilons(epsilons: tuple[float, ...]) -> str:
    """Some values of ε, as a list in words."""
    return ", ".join("no DP" if epsilon == math.inf else f"ε = {epsilon:g}" for epsilon in epsilons)


def unread(series: Series) -> str:
    """The messages that no attack read, in a sentence, or nothing."""
    names = ", ".join(f"“{name}”" for name in series.unread_messages)
    return (
        f"No attack read these messages of {series.name}, so no figure shows what they leak: {names}." if names else ""
    )


def percent(share: float | None) -> str:
    """A share as a percentage, or a dash."""
    return "–" if share is None else f"{share:.1%}"


def epsilon_label(point: Point) -> str:
    """A point's privacy in a few words."""
    if point.epsilon == math.inf:
        return f"no DP; ablation: {point.first.control}" if point.first.control else "no DP"
    claimed = point.first.guarantee is not None and point.first.guarantee.basis == "claimed"
    return (
        f"{'claimed ' if claimed else ''}ε = {point.epsilon:g}{' per person' * (point.first.epsilon_for == 'person')}"
    )


def rounded_up(epsilon: float | None) -> str:
    """An upper bound on ε, to three places."""
    if epsilon is None or epsilon == math.inf:
        return "not computed" if epsilon is None else "∞"
    return f"{math.ceil(epsilon * 1000) / 1000:.3f}"


def rounded_down(epsilon: float) -> str:
    """A lower bound on ε, to three places."""
    return "∞" if epsilon == math.inf else f"{math.floor(epsilon * 1000) / 1000:.3f}"


def size(count: float) -> str:
    """A number of bytes, with its unit."""
    power = min(4, int(math.log10(max(count, 1))) // 3)
    return f"{count / 1000**power:.3g} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def recovery(attack: AttackSummary, value: float | None) -> str:
    """How much of a record came back, in the attack's own unit."""
    if value is None:
        return "–"
    if attack.first.columns_recovered is not None:
        return f"{value:.0%} of values"
    return f"{value:.0f} dB{' (a copy)' if value >= _LOOKS_IDENTICAL else ''}"


def outcome(attack: AttackSummary) -> str:
    """One attack's figure, beside what a guess achieves."""
    if (area := attack.auc) is not None:
        low, high = attack.first.chance_band or (0.5, 0.5)
        return f"AUC {area.mean:.3f}; chance is {low:.2f} to {high:.2f}"
    if attack.recovery is None:
        return "not scored"
    return f"{recovery(attack, attack.recovery)}; a guess scores {recovery(attack, attack.public_guess)}"


def interval(estimate: Estimate | None, as_percent: bool = True) -> str:
    """An estimate's interval, or nothing if it has none."""
    if estimate is None or estimate.interval is None:
        return ""
    low, high = estimate.interval
    return f"{low * 100:.1f}–{high * 100:.1f}" if as_percent else f"{low:.3f}–{high:.3f}"


def findings(section: Section) -> list[str]:
    """What a reader should take from the section's first method, and from how the others compare."""
    series = section.series[0]
    prefix = f"On {series.name}: " if len(section.series) > 1 else ""
    attacks = [prefix + text for text in (_membership(series), _reconstruction(series)) if text]
    texts = _violations(section), _audit(section), _ranking(section), _utility(series), *attacks
    return [text for text in (*texts, *map(unread, section.series)) if text]


def _violations(section: Section) -> str:
    found = (s.name for s in section.series for p in s.private for a in p.attacks if any(r.violation for r in a.runs))
    names = ", ".join(dict.fromkeys(found))
    return f"Violation: a membership attack on {names} does clearly better than its guarantee allows." if names else ""


def _ranking(section: Section) -> str:
    """Among models that an accounted guarantee covers."""
    best = []
    for epsilon in section.epsilons:
        points = [
            (s.name, p) for s in section.series if s.verdict != "refuted" for p in s.private if p.epsilon == epsilon
        ]
        scores = {name: p.utility().mean for name, p in points if p.first.model_covered and p.first.variant == "sound"}
        if len(scores) > 1:
            name = max(scores, key=lambda name: scores[name])
            best.append(f"{name} at ε = {epsilon:g} ({percent(scores[name])})")
    return f"The most accurate covered model is that of {', '.join(best)}." if best else ""


def _audit(section: Section) -> str:
    endings = {
        "refuted": "The audit refutes the claim of {}: do not rely on its ε.",
        "inconclusive": "The audit of {} is inconclusive.",
        "not refuted": "The audit found no violation in {}, which is no proof.",
    }
    names = {verdict: [series.name for series in section.series if series.verdict == verdict] for verdict in endings}
    return " ".join(endings[verdict].format(", ".join(found)) for verdict, found in names.items() if found)


def _utility(series: Series) -> str:
    def cost(point: Point) -> str:
        lost, accuracy = series.cost(point), percent(point.utility().mean)
        if lost is None or not point.first.model_covered:
            return f"{epsilon_label(point)} gives {accuracy}"
        return f"{epsilon_label(point)} {'costs' if lost >= 0 else 'gains'} {abs(lost) * 100:.1f} points ({accuracy})"

    plain = (
        [f"{series.name} reaches {percent(series.plain.utility().mean)} accuracy without DP"] if series.plain else []
    )
    uncovered = series.private and not series.private[0].first.model_covered
    caveat = " These models are outside the guarantee." if uncovered else ""
    return "; ".join([*plain, *map(cost, series.private)]) + f".{caveat}"


def _membership(series: Series) -> str:
    def auc(point: Point | None) -> float | None:
        return point.strongest_membership.mean("auc") if point and point.strongest_membership else None

    private = [value for point in series.private if (value := auc(point)) is not None]
    parts = [f"{plain:.2f} without DP"] if (plain := auc(series.plain)) is not None else []
    parts += [f"at most {max(private):.2f} with it"] if private else []
    if not parts:
        return "No membership attack was run."
    view = " on the final model" if series.points[0].strongest("final-model") else ""
    text = f"The strongest membership attack{view} has an AUC of {' and '.join(parts)}, where 0.5 is guessing."
    if series.plain and (best := series.plain.strongest_membership) and best.first.inconclusive:
        text += " It did not clearly beat chance even without DP, so this is inconclusive."
    return text


def _reconstruction(series: Series) -> str:
    plain = series.plain.strongest_reconstructions if series.plain else []
    private = [attack for point in series.private for attack in point.strongest_reconstructions]
    parts = [f"{recovery(plain[0], plain[0].recovery)} without DP"] if plain else []
    for covered in (True, False):
        if attacks := [attack for attack in private if attack.first.covered == covered]:
            best = max(attacks, key=lambda attack: attack.recovery or 0)
            where = "with DP" if covered else f"for the {best.first.observer}, whose view is outside the guarantee"
            doubt = " (inconclusive)" if best.first.inconclusive else ""
            parts.append(f"{'at most ' if covered else ''}{recovery(best, best.recovery)} {where}{doubt}")
    if not parts:
        return ""
    any_attack = (plain or private)[0]
    guess = recovery(any_attack, any_attack.public_guess)
    return (
        f"Rebuilding a record from its own update scores {'; '.join(parts)}. A guess from public data scores {guess}."
    )
