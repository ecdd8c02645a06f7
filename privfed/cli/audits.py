"""`privfed audit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from privfed.cli.datasets import (
    Decimal,
    Encoding,
    FreeText,
    Header,
    ImageSize,
    PersonColumn,
    PublicData,
    Sheet,
    Task,
    TestData,
)
from privfed.cli.output import AsJson, Status, print_json, print_table, say
from privfed.cli.progress import show_log
from privfed.cli.trust import Bits, Colluders, CorrelatedNoise, Dropouts, Integers

if TYPE_CHECKING:
    from reports import Audit

_STATUS = {"not refuted": 0, "refuted": Status.REFUTED, "inconclusive": Status.INCONCLUSIVE}
_ARGUMENTS = "privfed.arguments"


class AuditCommand(TyperCommand):
    """The `audit` command. It keeps what follows `--` for the script, where it would be taken for the claim file."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ours = args[: args.index("--")] if "--" in args else args
        is_claim_file = not any(word.startswith("--script") or word.endswith(".toml") for word in ours)
        if not is_claim_file:
            ctx.meta[_ARGUMENTS], args = args[len(ours) + 1 :], ours
        return super().parse_args(ctx, args)


def audit(
    context: typer.Context,
    claim_file: Annotated[Path | None, Argument(metavar="[CLAIM.toml]", help="Flags override this file.")] = None,
    script: Annotated[str | None, Option(help="Audit a training script as it is. Its arguments follow `--`.")] = None,
    flower: Annotated[str | None, Option(help="Audit a Flower app: the folder of its pyproject.toml.")] = None,
    nodes: Annotated[int | None, Option(help="With --flower: how many clients there are.")] = None,
    run_config: Annotated[list[str] | None, Option(help="With --flower: KEY=VALUE; may be repeated.")] = None,
    python: Annotated[str | None, Option(help="The interpreter of a script or app; by default privfed's.")] = None,
    strict: Annotated[
        bool | None, Option("--strict", help="Let a program's prints, exact sizes and fixed seeds refute it.")
    ] = None,
    local: Annotated[
        list[str] | None, Option(help="A program's file or metric that never leaves its client; may be repeated.")
    ] = None,
    replay_steps: Annotated[int | None, Option(help="Replay a longer program only in part; by default 400.")] = None,
    epsilon: Annotated[float | None, Option(help="The claimed ε; for a program, by default its accountant's.")] = None,
    delta: Annotated[float | None, Option(help="The claimed δ; by default 1e-5.")] = None,
    method: Annotated[str | None, Option(help="Audit a method: a name, or FILE.py:CLASS.")] = None,
    variant: Annotated[str | None, Option(help="With --method: sound (the default) or published.")] = None,
    privacy: Annotated[str | None, Option(help="With --method or --flower: record or client.")] = None,
    trust: Annotated[str | None, Option(help="With --method: nobody, aggregation or server.")] = None,
    colluders: Colluders = None,
    dropouts: Dropouts = None,
    correlated_noise: CorrelatedNoise = None,
    integers: Integers = None,
    bits: Bits = None,
    data: Annotated[
        list[str] | None, Option(help="With --method: as for `privfed run`. With a program: the file that it reads.")
    ] = None,
    test_data: TestData = None,
    public_data: PublicData = None,
    label_column: Annotated[str | None, Option(help="With --data FILE: the column to predict.")] = None,
    client_column: Annotated[str | None, Option(help="With --data FILE: the column that names clients.")] = None,
    person_column: PersonColumn = None,
    task: Task = None,
    free_text: FreeText = None,
    text_columns: Annotated[
        list[str] | None, Option("--text-column", help="With --data FILE: a column of categories; may be repeated.")
    ] = None,
    header: Header = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    image_size: ImageSize = None,
    clients: Annotated[int | None, Option(help="With --method: as for `privfed run`.")] = None,
    model: Annotated[str | None, Option(help="With --method or --step: a name, or FILE.py:FACTORY.")] = None,
    input_shape: Annotated[
        str | None, Option(help="With --step and --model: one record's shape, such as 1,28,28.")
    ] = None,
    canaries: Annotated[int | None, Option(help="With --method: how many to plant; by default 200,000.")] = None,
    device: Annotated[str | None, Option(help="With a built-in --method: cpu (the default) or cuda.")] = None,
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
    sampler: Annotated[
        str | None, Option(help="poisson, truncated-poisson, shuffle, fixed-size or balls-in-bins.")
    ] = None,
    max_batch: Annotated[int | None, Option(help="With truncated-poisson: the cap on a batch.")] = None,
    records: Annotated[int | None, Option(help="How many records, or clients, there are.")] = None,
    rho: Annotated[float | None, Option(help="The ρ of zero-concentrated DP, in place of the steps.")] = None,
    strategy: Annotated[str | None, Option(help="Noise that is correlated between steps: tree, banded or blt.")] = None,
    turns: Annotated[int | None, Option(help="With --strategy: the most steps that one unit is in.")] = None,
    separation: Annotated[int | None, Option(help="With --strategy: the least j − i between two turns.")] = None,
    bands: Annotated[int | None, Option(help="With banded: how many, at most the separation.")] = None,
    column_norm: Annotated[float | None, Option(help="With --bands: the norm of every column; by default 1.")] = None,
    coefficients: Annotated[str | None, Option(help="With banded: a Toeplitz first column, as 1,0.5,0.375.")] = None,
    decays: Annotated[str | None, Option(help="With blt: each buffer's decay, as 0.99,0.7.")] = None,
    weights: Annotated[str | None, Option(help="With blt: each buffer's weight, as 0.2,0.3.")] = None,
    neighbours: Annotated[str | None, Option(help="add-remove (the default), replace-one or zero-out.")] = None,
    noise: Annotated[
        str | None, Option(help="gaussian (the default), or laplace: then the multiplier is scale over L1 clip norm.")
    ] = None,
    rows_per_person: Annotated[int | None, Option(help="The most rows that one person has; by default 1.")] = None,
    seed: Annotated[int | None, Option(help="By default 0.")] = None,
    timeout: Annotated[
        float | None, Option(help="Seconds for a FILE.py (120), a method (180) or one run of a program (3600).")
    ] = None,
    watch_seconds: Annotated[float | None, Option(help="Seconds to watch a function's steps; by default 10.")] = None,
    out: Annotated[Path | None, Option(help="A folder for audit.html and audit.json.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take a privacy claim to a verdict: not refuted (status 0), refuted (1) or inconclusive (3).

    Without --script, --flower, --method, --step, --aggregate or --scores, only the arithmetic is checked.
    Your code is executed, and this is no sandbox.
    """
    flags = {name: value for name, value in locals().items() if value is not None}
    from privfed.auditing import runner
    from privfed.auditing.claims import Claim

    fields = {name: value for name, value in flags.items() if name not in ("context", "claim_file", "out", "as_json")}
    if data and len(data) == 1:
        fields["data"] = data[0]
    if run_config:
        from privfed.auditing.subjects.program.subject import run_config_of

        fields["run_config"] = run_config_of(run_config)
    if arguments := context.meta.get(_ARGUMENTS):
        fields["arguments"] = arguments
    claim = Claim(**fields) if claim_file is None else Claim.from_file(claim_file, **fields)
    for file in claim.user_files:
        say(f"Executing {file}{' in a copy of its folder. This is no sandbox.' * claim.is_program}", stderr=True)
    with show_log():
        result = runner.audit(claim, out)
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        _print_audit(result)
    if out is not None:
        say(f"Report: {out / 'audit.html'}", stderr=as_json)
    raise typer.Exit(_STATUS[result.verdict])


def _print_audit(result: "Audit") -> None:
    from reports.audit_wording import headline, outcome, risk_text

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
    say(f"\nRisk: {risk_text(result)}")
    say(f"\nVerdict: {result.verdict}. {headline(result)}")
