"""The warnings that change how a study's figures should be read, gravest first."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from reports import wording as words
from reports.results import Results
from reports.summary import Section, Series, headline

_DOMINANT_SHARE = 0.8
_GAP_THAT_MATTERS = 0.05


@dataclass(frozen=True)
class Caution:
    """A warning in one sentence, and in the two or three words that stand for it where room is short."""

    tag: str
    text: str
    is_grave: bool = False


def cautions(results: Results, sections: list[Section]) -> list[Caution]:
    """Every warning that applies to a study."""
    return [*_on_guarantees(results, sections), *_on_utility(results, sections), *_on_attacks(results, sections)]


def _names(sections: list[Section], applies: Callable[[Series], object]) -> str:
    """The methods that something applies to. The first screen shows the first level, so any other is named."""
    first = [series.name for section in sections[:1] for series in section.ranked if applies(series)]
    groups = [words.listed(first)]
    for section in sections[1:]:
        if names := words.listed(own.name for own in section.ranked if applies(own) and own.name not in first):
            groups.append(f"{names} {'without DP' if section.level == 'none' else f'at {section.level} level'}")
    return " and ".join(filter(None, groups))


def _on_guarantees(results: Results, sections: list[Section]) -> Iterator[Caution]:
    if names := _names(sections, lambda series: series.has_violation):
        yield Caution("a violation", f"Violation: a membership attack on {names} beats its guarantee.", True)
    if failed := results.failed:
        methods = words.listed(cell.method for cell in failed)
        yield Caution("failed runs", f"{words.counted(len(failed), 'run')} of {methods} failed, left out here.", True)
    if names := _names(sections, lambda series: any(point.is_claimed for point in series.private)):
        yield Caution("claimed ε", f"The ε of {names} is only claimed, and bounds nothing.")
    for point in (section.lead.focus for section in sections[:1]):
        people = [cell.guarantee.person for cell in point.cells if cell.guarantee and cell.guarantee.person]
        if (worst := max(people, key=lambda person: person.epsilon, default=None)) and worst.epsilon > point.epsilon:
            rows, epsilon = words.counted(worst.rows, "row"), words.rounded_up(worst.epsilon)
            yield Caution("weaker for people", f"For a person with {rows}, ε = {point.epsilon:g} becomes {epsilon}.")
    if any(cell.tuning for cell in results.cells):
        text = "Settings were tuned on private rows, and no ε here covers that."
        yield Caution("tuned settings", " ".join([text, *islice(_costs_of_trials(sections), 1)]))
    if names := _names(sections, lambda series: not all(point.first.model_covered for point in series.private)):
        yield Caution("uncovered models", f"No guarantee covers the models of {names}.")


def _costs_of_trials(sections: list[Section]) -> Iterator[str]:
    for series in (series for section in sections for series in (section.lead, *section.ranked) if series.private):
        point = series.focus
        if (tuning := point.first.tuning) and tuning.epsilon is not None and (guarantee := point.first.guarantee):
            yield (
                f"At {words.epsilon_label(point)}, the {len(tuning.trials)} trials of {series.name} compose to "
                f"{'a claimed ' * point.is_claimed}ε = {words.rounded_up(tuning.epsilon)} for one {guarantee.unit}. "
                "Even that leaves out their validation scores, which have no noise, and all other runs."
            )


def _on_utility(results: Results, sections: list[Section]) -> Iterator[Caution]:
    for section in sections[:1]:
        lead, majority = section.lead, results.data.majority_accuracy or 0
        # The headline says it of the focus.
        if useless := tuple(p.epsilon for p in lead.few_points if p.may_be_guessing and p is not lead.focus):
            where = (
                "At any ε"
                if all(point.may_be_guessing for point in lead.points)
                else f"With {words.at_epsilons(useless)}"
            )
            yield Caution("no better than guessing", f"{where}, the model is not clearly better than guessing.")
        if section.public and lead.private and lead.focus.against(section.public).outcome != "better":
            score = words.score(section.public.utility(), section.metric)
            yield Caution("public rows suffice", f"A model of the public rows alone already scores {score}.")
        if headline(results.data) == "accuracy" and majority >= _DOMINANT_SHARE:
            yield Caution("a rare outcome", f"{majority:.0%} of rows share one class, so accuracy can hide a loss.")
        yield from islice(_on_personal_models(section), 1)
        if len(lead.focus.cells) == 1:
            yield Caution("one repeat", "With one repeat, intervals leave out the luck of training.")
    if unsupported := [cell.method for cell in results.cells if cell.status == "unsupported"]:
        others = [cell for cell in results.cells if cell.method in unsupported and cell.status != "unsupported"]
        some = "Some" if others else "The"
        yield Caution("unsupported runs", f"{some} runs of {words.listed(unsupported)} are not supported.")


def _on_personal_models(section: Section) -> Iterator[Caution]:
    """Methods are ranked on all clients' test rows, which is not what a personal model is for."""
    for series in section.ranked:
        point = series.focus
        own, overall = point.mean("own_accuracy"), point.mean("accuracy")
        if point.first.personal_models and own and overall and own - overall >= _GAP_THAT_MATTERS:
            yield Caution(
                "personal models",
                f"Scores are on all clients' data. With {words.epsilon_label(point)}, the personal models of "
                f"{series.name} get {words.percent(overall)} there, and {words.percent(own)} on their own clients'.",
            )


def _on_attacks(results: Results, sections: list[Section]) -> Iterator[Caution]:
    def leaks_outside(series: Series) -> bool:
        return any(a.succeeded and not a.first.covered for point in series.private for a in point.attacks)

    def is_powerless(series: Series) -> bool:
        return any(
            (attack := point.strongest("final-model")) and attack.first.control == "failed" for point in series.points
        )

    if names := _names(sections, leaks_outside):
        yield Caution("leaks outside the guarantee", f"Outside the guarantee, attacks succeed against {names}.")
    if results.study.get("references") is False:
        text = "Without reference runs, training alone is not compared, and attacks may lack their controls."
        yield Caution("no reference runs", text)
    if not any(section.attacks for section in sections):
        yield Caution("no attacks", "No attack was run, so nothing here measures what leaks.")
        return
    if names := _names(sections, is_powerless):
        text = f"Membership attacks on the model of {names} are inconclusive: they fail without DP too."
        yield Caution("inconclusive attacks", text)
    if names := _names(sections, lambda series: series.unread_messages):
        yield Caution("unread messages", f"No attack read some messages of {names}.")
    if names := _names(sections, lambda series: not any(point.attacks for point in series.points)):
        yield Caution("unattacked methods", f"No attack applied to {names}.")
