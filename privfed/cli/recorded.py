"""`privfed attack`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from privfed.cli.datasets import Encoding, Sheet
from privfed.cli.output import say
from privfed.errors import InputError


def attack(
    model: Annotated[str, Option(help="FILE.py:FACTORY, which is executed, or a built-in model's name.")],
    before: Annotated[Path, Option(help="The weights that the client was sent: safetensors or .npz.")],
    after: Annotated[Path, Option(help="Its weights after training.")],
    candidates: Annotated[
        Path | None, Option(help="An .npz with x, y and maybe member, or a table; as the model takes them.")
    ] = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    input_shape: Annotated[str | None, Option(help="Such as 1,28,28; by default the candidates'.")] = None,
    classes: Annotated[int | None, Option(help="For a factory that asks; by default from the last tensor.")] = None,
    records: Annotated[int | None, Option(help="How many the client trained on; by default the members, or 1.")] = None,
    local_steps: Annotated[int, Option(help="Steps on all of those records.")] = 1,
    learning_rate: Annotated[float | None, Option(help="The client's; needed for several steps.")] = None,
    optimizer: Annotated[str, Option(help="The client's: sgd or adam. By default the update shows it.")] = "auto",
    momentum: Annotated[float, Option(help="SGD's; it matters for several steps.")] = 0.0,
    batch_norm: Annotated[str, Option(help="Its mode: train or eval. By default its buffers show it.")] = "auto",
    value_range: Annotated[
        tuple[float, float] | None, Option(help="Of inputs; by default the candidates', or -3 3.")
    ] = None,
    steps: Annotated[int, Option(help="Steps of the search.")] = 1000,
    show_records: Annotated[bool, Option(help="Show images in the page.")] = False,
    seed: int = 0,
    device: Annotated[str, Option(help="auto, cpu or cuda.")] = "auto",
    out: Annotated[Path, Option(help="The folder for the report and results.")] = Path("privfed-attack"),
) -> None:
    """Attack one client's update from your own run: inversion, and membership of candidate records."""
    options = dict(locals())
    from privfed.cli.summaries import print_recorded
    from privfed.threats.recorded import runner

    try:
        options["input_shape"] = input_shape and [int(side) for side in input_shape.replace("x", ",").split(",")]
    except ValueError:
        raise InputError(
            f"input_shape: write whole numbers with commas, such as 1,28,28, not {input_shape!r}"
        ) from None
    results = runner.attack(**options)
    print_recorded(results)
    say(f"Report: {out / 'report.html'}")
