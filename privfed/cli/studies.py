"""`privfed run` and `privfed report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from privfed.cli.datasets import (
    ClientColumn,
    Decimal,
    Encoding,
    FreeText,
    GroupColumn,
    Header,
    ImageSize,
    LabelColumn,
    PersonColumn,
    PublicData,
    Sheet,
    Task,
    TestData,
    TextColumn,
)
from privfed.cli.output import Status, say
from privfed.cli.progress import show_progress
from privfed.cli.trust import Bits, Colluders, CorrelatedNoise, Dropouts, Integers


def run(
    study_file: Annotated[Path | None, Argument(metavar="[STUDY.toml]", help="Flags override this file.")] = None,
    data: Annotated[
        list[str] | None,
        Option(help="digits (the default), another name, a file or a folder; or one for each client."),
    ] = None,
    test_data: TestData = None,
    public_data: PublicData = None,
    label_column: LabelColumn = None,
    client_column: ClientColumn = None,
    person_column: PersonColumn = None,
    task: Task = None,
    group_column: GroupColumn = None,
    free_text: FreeText = None,
    text_column: TextColumn = None,
    header: Header = None,
    encoding: Encoding = None,
    decimal: Decimal = None,
    sheet: Sheet = None,
    image_size: ImageSize = None,
    clients: Annotated[int | None, Option(help="By default 5, and up to 250 at client level.")] = None,
    partition: Annotated[str | None, Option(help="iid (the default), dirichlet, classes or domains.")] = None,
    corruption: Annotated[list[str] | None, Option(help="A client's domain: none, noise:3, blur:1, …")] = None,
    method: Annotated[list[str] | None, Option(help="A name from `privfed methods`, or FILE.py:CLASS.")] = None,
    variant: Annotated[list[str] | None, Option(help="sound (the default) or published.")] = None,
    model: Annotated[str | None, Option(help="linear, mlp (the default), convnet-small, … or FILE.py:FACTORY.")] = None,
    front_end: Annotated[str | None, Option(help="scattering, or a pretrained encoder of images or text.")] = None,
    privacy: Annotated[list[str] | None, Option(help="none, record or client; by default all three.")] = None,
    trust: Annotated[
        list[str] | None,
        Option(help="nobody, aggregation or server; by default nobody at record level and server at client level."),
    ] = None,
    colluders: Colluders = None,
    dropouts: Dropouts = None,
    correlated_noise: CorrelatedNoise = None,
    integers: Integers = None,
    bits: Bits = None,
    epsilon: Annotated[list[float] | None, Option(help="A target ε; by default 1, 3 and 8.")] = None,
    epsilon_for: Annotated[
        str | None, Option(help="Whose ε that is: record (the default; at client level, a client's) or person.")
    ] = None,
    delta: Annotated[float | None, Option(help="By default 1e-5.")] = None,
    attack: Annotated[
        list[str] | None,
        Option(help="A name from `privfed attacks`, FILE.py:CLASS, or none. By default all but the costly ones."),
    ] = None,
    shadows: Annotated[
        int | None, Option(help="Shadow federations for each cell; by default 16, or 6 without --method.")
    ] = None,
    audit: Annotated[bool | None, Option(help="Audit each private method's first repeat, at every ε.")] = None,
    show_records: Annotated[bool | None, Option(help="Show raw records; by default only built-in ones.")] = None,
    metric: Annotated[
        str | None, Option(help="The headline metric, such as auroc or rmse; by default chosen from the data.")
    ] = None,
    references: Annotated[
        bool | None, Option(help="Add runs without DP to compare with. Attacks need them as their controls.")
    ] = None,
    seed: Annotated[int | None, Option(help="The first repeat's seed; by default 0.")] = None,
    repeats: Annotated[int | None, Option(help="By default 3.")] = None,
    workers: Annotated[int | None, Option(help="Worker processes; by default one for each core, up to 8.")] = None,
    executor: Annotated[str, Option(help="local, or ray.")] = "local",
    ray_address: Annotated[str | None, Option(help="HOST:PORT of a Ray cluster; by default one is started.")] = None,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    fresh: Annotated[bool, Option("--fresh", help="Compute again the cells that the folder holds.")] = False,
    out: Annotated[Path, Option(help="The folder for the report and results.")] = Path("privfed-run"),
) -> None:
    """Train private federations, attack them, and write the privacy-utility report.

    --data, --corruption, --method, --variant, --privacy, --trust, --epsilon and --attack may be repeated.
    A FILE.py is executed.
    """
    flags = {name: value for name, value in locals().items() if value is not None and value != []}
    from privfed.cli.summaries import print_study
    from privfed.study import runner
    from privfed.study.study import Study

    how = {name: flags.pop(name) for name in ("workers", "executor", "ray_address", "device", "fresh") if name in flags}
    fields = {name: value for name, value in flags.items() if name not in ("study_file", "out")}
    study = Study(**fields) if study_file is None else Study.from_file(study_file, **fields)
    try:
        with show_progress() as progress:
            results = runner.run(study, out, progress=progress, **how)
    except KeyboardInterrupt:
        say("Stopped. Finished cells are kept, and the same command goes on from there.", stderr=True)
        raise typer.Exit(Status.INTERRUPTED) from None
    print_study(results, "attacks" in study.model_fields_set)
    say(f"Report: {out / 'report.html'}")
    if results.failed:
        raise typer.Exit(Status.CELLS_FAILED)


def report(folder: Annotated[Path, Argument(metavar="DIR", help="A folder that `privfed run` wrote.")]) -> None:
    """Redraw a run's page, figures and tables from its results.json, without training."""
    import reports

    page = reports.render(reports.load(folder), folder.parent if folder.is_file() else folder)
    say(f"Report: {page}")
