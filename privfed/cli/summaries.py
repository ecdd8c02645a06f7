"""The summaries that `privfed run` and `privfed attack` print. A study's fits one screen, whatever its size."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len, set_cell_size

from privfed.cli.output import print_table, say
from reports import Results, findings, recorded, wording
from reports.cautions import cautions
from reports.summary import Point, Section, Series, sections

_COLUMNS = 100
_LINES = 36
_MOST_LINES_OF_A_NOTE = 4
_MOST_METHODS = 6


def print_study(results: Results, names_attacks: bool) -> None:
    """Print the report's first screen, and then on stderr its warnings and as many notes as fit.

    Attacks that did not apply are among those if the study `names_attacks`.
    """
    found = sections(results)
    lines = []
    for section in found[:1]:
        lines += _wrapped(" ".join(findings.cost(section)))
        lines += _wrapped(f"{findings.risk(section)} {findings.unprotected(results)}")
    for section in found:
        lines += ["", *_table(section, _MOST_METHODS // len(found))]
    lines += _wrapped(next(filter(None, (findings.unclear(section, with_clients=False) for section in found)), ""))
    lines += ["", *_wrapped("Audit {}. {}".format(*findings.audit(found)))]
    lines += _wrapped(_attacks(found[0].lead)) if found else []
    say("\n".join(lines))

    warnings = cautions(results, found)
    notes = [_wrapped(text, "! ") for text in (*_faults(results), *(caution.text for caution in warnings))]
    first_warning = len(notes) - len(warnings)
    notes += [_wrapped(text, "- ") for text in dict.fromkeys(_remarks(results, names_attacks))]
    room = _LINES - len(lines) - _MOST_LINES_OF_A_NOTE
    for place, note in enumerate(notes):
        if (room := room - len(note)) < 0:
            tags = ", ".join(caution.tag for caution in warnings[max(0, place - first_warning) :])
            say("\n".join(_wrapped(f"More in the report: {tags or 'notes'}.")), stderr=True)
            break
        say("\n".join(note), stderr=True)


def print_recorded(results: Results) -> None:
    """Print what each attack on a recorded update achieved."""
    attacks = Point(results.cells, results.data).attacks
    rows = [
        (wording.attack_name(attack), recorded.verdict(attack), wording.outcome(attack), attack.first.control)
        for attack in attacks
    ]
    say(recorded.headline(results))
    if rows:
        print_table(("attack", "verdict", "measured", "control"), rows)
    for reason, names in recorded.reasons(results).items():
        say(f"! {names}: {reason}")
    for note in recorded.notes(results):
        say(f"- {note}")
    for warning in results.data.assumptions:
        say(f"! {warning}")


def _table(section: Section, most: int) -> list[str]:
    """The first methods' scores at each ε, and the lead's cost and risk."""
    lead, metric = section.lead, section.metric
    points = lead.few_points
    rows = [[metric.label, *map(wording.epsilon_label, points)]]
    for series in section.ranked[:most]:
        scores = {point.epsilon: point.utility() for point in series.points}
        name = wording.short(series.name, 24) + {None: "", "refuted": " (refuted)"}.get(series.flaw, " (no bound)")
        cells = [scores.get(point.epsilon) for point in points]
        rows.append([name, *(f"{wording.score(own, metric)} {wording.margin(own, metric)}".strip() for own in cells)])
        if series is lead and lead.private:
            changes = [point.against(lead.plain) for point in points if point.is_private and lead.plain]
            if changes:
                texts = (wording.change(change, metric).replace(" points", "") for change in changes)
                rows.append(["  against no DP", *texts, ""])
            rows.append([f"  {findings.risk_unit(section)} found of 100", *(findings.at_most(lead, p) for p in points)])
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    title = f"{wording.LEVELS[section.level]}, {wording.counted(section.clients, 'client')}"
    title += f", δ = {delta:g}" if lead.first.guarantee and (delta := lead.first.guarantee.delta) else ""
    title += f" (the first {most} of {len(section.series)} methods)" if len(section.series) > most else ""
    return [title, *(set_cell_size("  ".join(map(set_cell_size, row, widths)), _COLUMNS).rstrip() for row in rows)]


def _attacks(series: Series) -> str:
    """Which attacks beat a guess, and how many showed nothing, at the ε that the summary quotes and without DP."""
    parts = []
    for point in [series.focus, *([series.plain] if series.plain and series.private else [])]:
        if names := {attack.first.name for attack in point.attacks}:
            won = list(dict.fromkeys(attack.first.name for attack in point.attacks if attack.succeeded))
            unsure = {attack.first.name for attack in point.attacks if attack.first.inconclusive} - set(won)
            part = f"{len(won)} of {len(names)} with {wording.epsilon_label(point)}"
            part += f" ({wording.listed(won)})" if won else ""
            parts.append(part + (f", and {len(unsure)} inconclusive" if unsure else ""))
    return f"Attacks on {wording.short(series.name)} that beat a guess: {'; '.join(parts)}." if parts else ""


def _faults(results: Results) -> list[str]:
    """The cause of the first failure, and an audit's first finding or else its first reason to be inconclusive."""
    checks = [(cell.method, check) for cell in results.cells if cell.audit for check in cell.audit.checks]
    refuted = [f"{name} is refuted: {check.findings[0].text}" for name, check in checks if check.findings]
    doubtful = [
        f"The {check.name} check of {name} is inconclusive: {(*check.doubts, check.summary)[0]}"
        for name, check in checks
        if check.verdict == "inconclusive"
    ]
    return [*findings.unfinished(results)[: bool(results.failed)], *(refuted or doubtful)[:1]]


def _remarks(results: Results, names_attacks: bool) -> Iterator[str]:
    yield from findings.unfinished(results)[bool(results.failed) :]
    for cell in results.cells if names_attacks else ():
        ran = {attack.name for attack in cell.attacks}
        for attack in cell.skipped_attacks:
            how = "ran only in part" if attack.name in ran else "did not apply"
            yield f"{cell.method}: {attack.name} {how}. {attack.reason}"
    yield from results.data.assumptions
    yield from findings.notes(results)


def _wrapped(text: str, mark: str = "") -> list[str]:
    return textwrap.wrap(
        text, _COLUMNS, initial_indent=mark, subsequent_indent=" " * len(mark), max_lines=_MOST_LINES_OF_A_NOTE
    )
