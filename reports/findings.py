"""What a reader should take from a study, in sentences that the page and the terminal share."""

from reports import wording as words
from reports.audits import RiskBound
from reports.estimates import Comparison
from reports.metrics import METRICS
from reports.results import Results
from reports.summary import Point, Section, Series, headline
from reports.who_pays import group_rows, joining

REMEDY = "Add repeats or test rows."
_PLURALS = {"person": "people", "client": "clients"}
_COVERED = {
    "messages": "clients' messages",
    "releases": "released sums",
    "global-model": "the model",
    "personal-models": "clients' own models",
}
_RIVALS = {
    "better": "{} did better",
    "no difference": "it shows no difference from {}",
    "can't tell": "one can't tell whether it beats {}",
}
_NO_BOUND = {
    "refuted": "Its guarantee is refuted, so nothing bounds the risk.",
    "only claimed": "Its ε is only claimed, so nothing bounds the risk.",
    "model not covered": "Its model is outside the guarantee, so nothing bounds what the model reveals.",
}


def cost(section: Section) -> tuple[str, str]:
    """What the lead method gives up at its focus: a headline, and the figures behind it."""
    series, metric = section.lead, section.metric
    point, name = series.focus, words.short(series.name)
    reached, change = words.score(point.utility(), metric), point.against(series.plain)
    opening = f"At {words.epsilon_label(point)}," if point.is_private else "Without privacy,"
    is_compared = point.is_private and not series.flaw and change.margin is not None
    plain = series.plain if is_compared else None
    figures = f"The model scores {reached}{_against(plain, headline(section.data))}."
    error = _in_own_unit(section, point, plain)
    if point.may_be_guessing:
        how = "not clearly" if point.against_guessing.gain > 0 else "no"
        guess = f"A constant guess scores {words.score(section.baseline, metric)}."
        return f"{opening} the model's {metric.label} is {how} better than guessing.", f"{figures} {guess}{error}"
    if not is_compared:
        return f"{opening} the {metric.label} of {name} is {reached}.", error.strip()
    if change.outcome in ("better", "worse"):
        verb = "costs" if change.outcome == "worse" else "gains"
        return f"{opening} privacy {verb} {words.gap(change.gain, metric)} of {metric.label}.", figures + error
    figures += f" The true loss could be up to {words.gap(change.most_loss, metric)}."
    if change.outcome == "no difference":
        return f"{opening} privacy has no measurable cost in {metric.label}.", figures + error
    return f"{opening} this study can't tell what privacy costs in {metric.label}.", f"{figures} {REMEDY}{error}"


def _against(plain: Point | None, metric: str) -> str:
    return "" if plain is None else f", against {words.score(plain.utility(metric), METRICS[metric])} without DP"


def _in_own_unit(section: Section, point: Point, plain: Point | None) -> str:
    """A regression's error in the unit of its target, after a space."""
    if section.data.target is None or (error := point.utility("rmse")) is None:
        return ""
    target = f"“{words.short(section.data.target)}”"
    if section.metric.has_unit:
        return f" The unit is that of {target}."
    return f" Its typical error in {target} is {words.score(error, METRICS['rmse'])}{_against(plain, 'rmse')}."


def unclear(section: Section, with_clients: bool = True) -> str:
    """What "can't tell" means, if the table of the lead method says it. The remedy stands once."""
    lead = section.lead
    said = [point.against(lead.plain).outcome for point in lead.few_points if point.is_private]
    clients = (gainers(section, point) for point in lead.few_points if with_clients and section.local)
    if "can't tell" not in said and "can't tell" not in clients:
        return ""
    return "Can't tell: the intervals are too wide." + f" {REMEDY}" * (REMEDY not in cost(section)[1])


def unprotected(results: Results) -> str:
    """How much of the user's own data no guarantee covers. Only the built-in data sets have a credit."""
    data, study = results.data, results.study
    splits = {"public": data.public_rows, "test": data.test_rows}
    cut = {name: rows for name, rows in splits.items() if rows and study.get(f"{name}_data") is None}
    if data.credit or not cut or all(cell.privacy == "none" for cell in results.cells):
        return ""
    rows = sum(cut.values())
    # Where only some private rows were used, the data's size is not stored.
    amount = f"{rows:,}" if study.get("private_rows") else f"{rows / (rows + data.private_rows):.0%}"
    return f"{amount} of your rows, the {' and '.join(cut)} split{'s' * (len(cut) > 1)}, are outside the guarantee."


def risk(section: Section) -> str:
    """The risk that remains there, with what it covers and whom it trusts."""
    series = section.lead
    guarantee, bound = series.focus.first.guarantee, model_bound(series, series.focus)
    if not series.private or guarantee is None:
        return "Nothing limits what the model or the messages reveal about a record."
    if series.flaw:
        return _NO_BOUND[series.flaw]
    statement = bound.statement if bound else "The most that an attacker could find was not computed."
    covers = " and ".join(_COVERED[item] for item in guarantee.covers if item in _COVERED)
    trust = f"trusts the {' and '.join(guarantee.trusted)}" if guarantee.trusted else "trusts no server"
    return f"{statement} The guarantee covers {covers}, and {trust}."


def model_bound(series: Series, point: Point) -> RiskBound | None:
    """The risk that the model and all else that is covered leave: for a person, if that is known."""
    return None if series.flaw else series.bound(point, for_person=True) or series.bound(point)


def risk_unit(section: Section) -> str:
    """Those who are counted in the section's risks, in the plural."""
    bound = model_bound(section.lead, section.lead.focus)
    return _PLURALS.get(bound.unit if bound else section.level, "records")


def at_most(series: Series, point: Point) -> str:
    """How many members in 100 an attacker can find, or why there is no such figure."""
    if not point.is_private or series.flaw:
        return "no bound"
    bound = model_bound(series, point)
    return f"≤{words.of_100(bound.caught_at_1_percent)}" if bound else words.NOT_COMPUTED


def audit(sections: list[Section]) -> tuple[str, str]:
    """The worst verdict on any method, and a sentence on the audits."""
    private = [series for section in sections for series in section.series if series.private]
    names = {
        verdict: [s.name for s in private if s.verdict == verdict] for verdict in ("refuted", "inconclusive", None)
    }
    if refuted := names["refuted"]:
        return "refuted", f"The audit refutes the claim of {words.listed(refuted)}: do not rely on its ε."
    if len(names[None]) == len(private):
        return "not run", "No audit checked the code." if private else "There is no guarantee to check."
    missing = f" Not audited: {words.listed(names[None])}." if names[None] else ""
    if doubtful := names["inconclusive"]:
        return "inconclusive", f"The claim of {words.listed(doubtful)} could not be checked in full.{missing}"
    return "not refuted", f"No violation was found, which is no proof.{missing}"


def ranking(section: Section) -> str:
    """Whether the lead method is really ahead of the others whose ε holds."""
    lead, at = section.lead, section.lead.focus
    rivals = [(s.name, p) for s in section.ranked[1:] if not s.flaw for p in s.points if p.epsilon == at.epsilon]
    if lead.flaw or not rivals:
        return ""
    changes = [(name, point.against_rival(at)) for name, point in rivals]
    outcomes = [(name, change.outcome) for name, change in changes]
    parts = [
        text.format(names)
        for kind, text in _RIVALS.items()
        if (names := words.listed(name for name, own in outcomes if own == kind))
    ]
    is_clear = all(own == "worse" for _, own in outcomes)
    ending = "; ".join(parts) or ("it beats every other sound method" if is_clear else "no comparison was computed")
    opening = f"{words.short(lead.name)} has the best mean score on the test rows, which flatters it a little."
    paired = ", paired by seed" * any(change.is_paired for _, change in changes)
    return f"{opening} With {words.epsilon_label(at)}{paired}, {ending}."


def paired_rows(section: Section, epsilons: list[float]) -> list[tuple[Series, list[Comparison | None]]]:
    """Each other method against the lead one at these ε, if any of that can be paired."""
    leads = {point.epsilon: point for point in section.lead.points}
    rows = []
    for series in section.ranked[1:]:
        is_other_form = series.first.method == section.lead.first.method  # it shares the run without DP
        own = {point.epsilon: point for point in (series.private if is_other_form else series.points)}
        changes = [own[at].against_rival(leads[at]) if at in own and at in leads else None for at in epsilons]
        rows.append((series, [change if change and change.is_paired else None for change in changes]))
    return rows if any(any(changes) for _, changes in rows) else []


def gainers(section: Section, point: Point) -> str:
    """How many clients gain and how many lose by joining, for a table."""
    counts = joining(section, point)
    if counts["not computed"] == counts.total():
        return words.NOT_COMPUTED
    sides = ((counts["better"], "gain"), (counts["worse"], "lose"))
    parts = [f"{count} {verb}{'s' * (count == 1)}" for count, verb in sides if count]
    return ", ".join(parts) or ("no difference" if counts["no difference"] == counts.total() else "can't tell")


def clients(section: Section) -> str:
    """Whether joining beats training alone, at the lead method's focus."""
    point = section.lead.focus
    counts = joining(section, point)
    if counts["not computed"] == counts.total():
        return "Whether joining beats training alone was not computed."
    unknown = counts["can't tell"] + counts["not computed"]
    if unknown == counts.total():
        return f"With {words.epsilon_label(point)}, one can't tell for any client whether joining beats training alone."
    parts = [(counts["better"], "joining beats training alone for"), (counts["worse"], "training alone is better for")]
    parts += [(counts["no difference"], "it makes no difference for"), (unknown, "one can't tell for")]
    said = "; ".join(f"{text} {count}" for count, text in parts if count)
    return f"Of {words.counted(counts.total(), 'client')}, with {words.epsilon_label(point)}, {said}."


def groups(section: Section) -> str:
    """Which group loses most at the lead method's focus."""
    point = section.lead.focus
    changes = [(row.name, row.scores[0][1]) for row in group_rows(section, section.lead, [point])]
    if not point.is_private or all(change.margin is None for _, change in changes):
        return ""
    opening = f"At {words.epsilon_label(point)},"
    if losses := [(change.gain, name) for name, change in changes if change.outcome == "worse"]:
        gain, name = min(losses)
        return f"{opening} the largest measurable loss is {words.gap(gain, section.metric)}, for “{words.short(name)}”."
    if unknown := sum(change.outcome in ("can't tell", "not computed") for _, change in changes):
        return f"{opening} one can't tell the loss for {unknown} of {words.counted(len(changes), 'group')}."
    return f"{opening} no group has a measurable loss."


def notes(results: Results) -> list[str]:
    """What the methods say of their own runs."""
    return list(dict.fromkeys(f"{cell.method}: {note}" for cell in results.cells for note in cell.notes))


def unfinished(results: Results) -> list[str]:
    """Each distinct reason for which a method's runs gave no result, with where that was. Failures come first."""
    places: dict[tuple[str, str, str, str | None], set[float]] = {}
    for cell in (cell for cell in (*results.cells, *results.references) if cell.status != "ok"):
        places.setdefault((cell.status, cell.method, cell.privacy, cell.reason), set()).add(cell.epsilon)
    return [
        f"{method} ({f'{level} level, ' * (level != 'none')}{words.at_epsilons(tuple(sorted(at)))}) {status}: {reason}"
        for (status, method, level, reason), at in sorted(places.items(), key=lambda item: item[0][0])
    ]
