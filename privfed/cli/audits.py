"""`privfed audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from privfed.cli.output import AsJson, Status, print_json, print_table, say

if TYPE_CHECKING:
    from reports import Audit

_STATUS = {"not refuted": 0, "refuted": Status.REFUTED, "inconclusive": Status.INCONCLUSIVE}


def audit(
    claim_file: Annotated[Path | None, Argument(metavar="[CLAIM.toml]", help="Flags override this file.")] = None,
    epsilon: Annotated[float | None, Option(help="The claimed ε.")] = None,
    delta: Annotated[float | None, Option(help="The claimed δ; by default 1e-5.")] = None,
    method: Annotated[str | None, Option(help="Audit a method: a name, or FILE.py:CLASS.")] = None,
    variant: Annotated[str | None, Option(help="With --method: sound (the default) or published.")] = None,
    privacy: Annotated[str | None, Option(help="With --method: record or client.")] = None,
    data: Annotated[str | None, Option(help="With --method: as for `privfed run`; by default digits.")] = None,
    label_column: Annotated[str | None, Option(help="With --data FILE: the column to predict.")] = None,
    client_column: Annotated[str | None, Option(help="With --data FILE: the column that names clients.")] = None,
    clients: Annotated[int | None, Option(help="With --method: as for `privfed run`.")] = None,
    model: Annotated[str | None, Option(help="With --method or --step: a name, or FILE.py:FACTORY.")] = None,
    input_shape: Annotated[
        str | None, Option(help="With --step and --model: one record's shape, such as 1,28,28.")
    ] = None,
    canaries: Annotated[int | None, Option(help="With --method: how many to plant; by default 200,000.")] = None,
    observer: Annotated[
        str | None, Option(help="With --method: also ask about server, participant or final-model.")
    ] = None,
    step: Annotated[str | None, Option(help="Audit a private SGD step: FILE.py:FACTORY.")] = None,
    aggregate: Annotated[str | None, Option(help="Audit a noisy aggregation: FILE.py:FUNCTION.")] = None,
    scores: Annotated[str | None, Option(help="Audit by an attack's scores: a CSV with score and member.")] = None,
    clip: Annotated[float | None, Option(help="The declared clip norm.")] = None,
    noise_multiplier: Annotated[float | None, Option(help="The noise's standard deviation over the clip norm.")] = None,
    sample_rate: Annotated[float | None, Option(help="The share of records, or clients, in one step.")] = None,
    steps: Annotated[int | None, Option(help="Noisy steps over all rounds.")] = None,
    expected_batch: Annotated[
        float | None, Option(help="The expected number of records, or clients, in a step.")
    ] = None,
    sampler: Annotated[str | None, Option(help="poisson, shuffle, fixed-size or balls-in-bins.")] = None,
    neighbours: Annotated[str | None, Option(help="add-remove (the default), replace-one or zero-out.")] = None,
    noise: Annotated[
        str | None, Option(help="gaussian (the default), or laplace: then the multiplier is scale over L1 clip norm.")
    ] = None,
    rows_per_person: Annotated[int | None, Option(help="The most rows that one person has; by default 1.")] = None,
    seed: Annotated[int | None, Option(help="By default 0.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds for a FILE.py; by default 120, or 180 for a method.")] = None,
    watch_seconds: Annotated[float | None, Option(help="Seconds to watch a function's steps; by default 10.")] = None,
    out: Annotated[Path | None, Option(help="A folder for audit.html and audit.json.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take a privacy claim to a verdict: not refuted (status 0), refuted (1) or inconclusive (3).

    Without --method, --step, --aggregate or --scores, only the arithmetic is checked. A FILE.py is executed.
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    import privfed

    fields = {name: value for name, value in flags.items() if name not in ("claim_file", "out", "as_json")}
    claim = privfed.Claim(**fields) if claim_file is None else privfed.Claim.from_file(claim_file, **fields)
    for file in claim.user_files:
        say(f"Executing {file}", stderr=True)
    result = privfed.audit(claim, out)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_audit(result)
    if out is not None:
        say(f"Report: {out / 'audit.html'}", stderr=as_json)
    raise typer.Exit(_STATUS[result.verdict])


def _print_audit(result: "Audit") -> None:
    from reports.audit_wording import headline, outcome

    say(f"Claim for {result.subject}: {result.statement}")
    print_table(
        ("check", "verdict", "what was measured"), [(c.name, outcome(c), c.summary or "–") for c in result.checks]
    )
    checks = result.checks
    lists = {
        "Findings": [finding.text for check in checks for finding in check.findings],
        "Left open": [doubt for check in checks for doubt in check.doubts],
        "Warnings": [warning for check in checks for warning in check.warnings],
    }
    if result.verdict != "refuted":
        lists["Assumed"] = result.assumptions
        lists["Could not have been detected"] = [*(limit for check in checks for limit in check.limits), *result.limits]
    for title, lines in lists.items():
        if lines:
            more = [f"and {len(lines) - 12} more, which --json and --out list"] if len(lines) > 13 else lines[12:]
            say("\n  - ".join([f"{title}:", *lines[:12], *more]))
    say(f"\nVerdict: {result.verdict}. {headline(result)}")
