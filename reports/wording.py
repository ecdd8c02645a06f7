"""Numbers and names in words."""

import math
from collections.abc import Iterable
from decimal import Decimal

from reports.estimates import Comparison, Estimate
from reports.metrics import Metric
from reports.summary import AttackSummary, Point

_LOOKS_IDENTICAL = 40
NOT_COMPUTED = "not computed"
LEVELS = {"record": "Protecting each record", "client": "Protecting each client", "none": "Without DP"}
OBSERVERS = {"final-model": "the final model", "participant": "a participant's view", "server": "the server's view"}
HIDDEN_VALUES = {"source": "Tell which client holds a record", "attribute": "Tell a hidden column's value"}
OTHER_AIMS = {
    "client-membership": "Tell which clients took part",
    "extraction": "Rebuild records of a batch or class",
    "labels": "Read a batch's labels",
    "classes": "Tell a client's classes",
}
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
    "shared-part": "LiRA on the shared model",
    "embeddings": "LiRA on embeddings",
    "prompt-loss": "denoising loss",
    "loss-drop": "membership by the fall in loss",
    "update-cosine": "membership by cosine",
    "whole-client": "membership of a whole client",
    "batch": "batch inversion",
    "tableak": "TabLeak",
    "spear": "SPEAR",
    "source": "source inference",
    "attribute": "attribute inference",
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


def short(name: str, most: int = 32) -> str:
    """A user's name for something, cut to fit a sentence."""
    cut = " ".join(name.split()[:4])[:most]
    return cut if cut == " ".join(name.split()) else f"{cut}…"


def listed(names: Iterable[str], most: int = 3) -> str:
    """Distinct names, or the first few and the number of the rest."""
    shown = [short(name) for name in dict.fromkeys(names)]
    if len(shown) > most:
        shown = [*shown[: most - 1], f"{len(shown) - most + 1} more"]
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def counted(count: int, noun: str) -> str:
    """A number with its noun."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def capital(text: str) -> str:
    """The text with its first letter in upper case, and the others as they are."""
    return text[:1].upper() + text[1:]


def percent(share: float | None) -> str:
    """A share, to a tenth of a percent."""
    return NOT_COMPUTED if share is None else f"{share:.1%}"


def of_100(share: float) -> int:
    """A risk, rounded up."""
    return math.ceil(100 * Decimal(repr(share)))


def score(value: Estimate | float | None, metric: Metric) -> str:
    """A metric's value."""
    if value is None:
        return NOT_COMPUTED
    mean = value.mean if isinstance(value, Estimate) else value
    digits = amount(mean, metric)
    return f"{'−' * (mean < 0 and bool(digits.strip('0.')))}{digits}{'%' * metric.is_share}"


def amount(value: float, metric: Metric) -> str:
    """The size of a score or of a difference, which for a share is in points."""
    if metric.is_share:
        return f"{abs(value) * 100:.1f}"
    digits = math.floor(math.log10(abs(value))) if value else 0
    return f"{abs(value):,.{max(0, 3 - digits if metric.has_unit else 3)}f}"


def gap(value: float, metric: Metric) -> str:
    """The size of a difference, with its unit."""
    return f"{amount(value, metric)}{' points' * metric.is_share}"


def margin(estimate: Estimate | None, metric: Metric) -> str:
    """Half an interval's width after ±, or its ends if it was cut to the metric's range, or nothing."""
    if estimate is None or estimate.interval is None:
        return ""
    if estimate.uncut:
        return "({}–{})".format(*(score(end, metric).rstrip("%") for end in estimate.interval))
    return f"±{amount(estimate.margin or 0, metric)}"


def material(metric: Metric) -> str:
    """The size from which a difference matters."""
    return f"{metric.material:.0%} of the score" if metric.is_relative else gap(metric.material, metric)


def style_of(comparison: Comparison) -> str:
    """The class that colours an outcome on the page."""
    return "doubt" if comparison.outcome == "can't tell" else comparison.outcome.replace(" ", "-")


def change(comparison: Comparison, metric: Metric) -> str:
    """A difference in a few words."""
    if comparison.outcome in ("better", "worse"):
        return f"{gap(comparison.gain, metric)} {comparison.outcome}"
    return comparison.outcome


def span(estimate: Estimate | None, as_percent: bool = False) -> str:
    """An attack's interval, which need not be symmetric."""
    if estimate is None or estimate.interval is None:
        return ""
    low, high = estimate.interval
    return f"{low * 100:.1f}–{high * 100:.1f}" if as_percent else f"{low:.3f}–{high:.3f}"


def epsilon_label(point: Point) -> str:
    """A point's privacy in a few words."""
    if point.epsilon == math.inf:
        return f"no DP; ablation: {point.first.control}" if point.first.control else "no DP"
    whose = " per person" * (point.first.epsilon_for == "person")
    return f"{'claimed ' * point.is_claimed}ε = {point.epsilon:g}{whose}"


def rounded_up(epsilon: float | None) -> str:
    """An upper bound on ε, to three places."""
    if epsilon is None or epsilon == math.inf:
        return NOT_COMPUTED if epsilon is None else "∞"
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


def figure_and_guess(attack: AttackSummary) -> tuple[str, str, str]:
    """One attack's figure, what a guess achieves, and the name of their measure."""
    if attack.auc is not None:
        return f"{attack.auc.mean:.2f}", "0.5", "AUC"
    if attack.first.family == "labels":
        return percent(attack.mean("label_accuracy")), percent(attack.first.label_chance), "share right"
    if attack.first.family == "classes":
        return percent(attack.mean("share_error")), percent(attack.mean("share_error_of_guess")), "error in shares"
    measure = "PSNR" if attack.first.columns_recovered is None else "values right"
    return recovery(attack, attack.recovery), recovery(attack, attack.public_guess), measure


def outcome(attack: AttackSummary) -> str:
    """One attack's figure, beside what a guess achieves."""
    if (area := attack.auc) is not None:
        low, high = attack.first.chance_band or (0.5, 0.5)
        return f"AUC {area.mean:.3f}; chance is {low:.2f} to {high:.2f}"
    if attack.first.family == "labels":
        return f"{percent(attack.mean('label_accuracy'))} of labels; a guess gets {percent(attack.first.label_chance)}"
    if attack.first.family == "classes":
        presence = "" if (auc := attack.mean("presence_auc")) is None else f"; presence AUC {auc:.2f}"
        errors = (percent(attack.mean(field)) for field in ("share_error", "share_error_of_guess"))
        return "shares off by {}; a guess is off by {}".format(*errors) + presence
    if (doubt := attack.mean("gap_margin")) is not None:
        sides = (percent(attack.mean(field)) for field in ("member_accuracy", "non_member_accuracy"))
        ceiling = "" if (most := attack.mean("accuracy_ceiling")) is None else f"; the ceiling is {percent(most)}"
        prior = "" if (own := attack.mean("prior_accuracy")) is None else f"; {percent(own)} of both without the model"
        gap_margin = f" (gap ±{100 * doubt:.1f})"
        return "right for {} of members and {} of non-members".format(*sides) + gap_margin + prior + ceiling
    if attack.recovery is None:
        return "not scored"
    exact = f", {percent(share)} exact" if (share := attack.mean("exact_share")) else ""
    return f"{recovery(attack, attack.recovery)}{exact}; a guess scores {recovery(attack, attack.public_guess)}"
