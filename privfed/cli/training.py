"""`privfed train`, which takes the flags of `privfed run`."""

import inspect
from pathlib import Path
from typing import Annotated, Any, get_args

from typer import Option

from privfed.cli.output import say
from privfed.cli.progress import show_log
from privfed.cli.studies import run
from privfed.errors import InputError

_OF_RUN = inspect.signature(run).parameters
_HELP = {
    "test_data": "Rows to leave out. No other test split is cut.",
    "method": "A name from `privfed methods`, or FILE.py:CLASS; by default fedavg.",
    "privacy": "none, record (the default) or client.",
    "epsilon": "The target ε; by default 3.",
    "audit": "Audit a method of your own first, and refuse it if it is refuted.",
    "seed": "Sets the initial weights and who holds which rows, and never the noise.",
}
_FOR_STUDIES = (
    *("attack", "shadows", "show_records", "metric", "group_column", "references", "repeats"),
    *("workers", "executor", "ray_address", "fresh"),
)


def train(*, out: Annotated[Path, Option(help="A new or empty folder for the model.")], **flags: Any) -> None:
    """Train one model to take away, and write its weights, its preprocessing and its model card.

    Noise and sampling come from the operating system, so each run gives another model. A FILE.py is executed.
    """
    from privfed.release import training
    from privfed.release.folder import CARD
    from privfed.study.study import Study

    study_file, device = flags.pop("study_file"), flags.pop("device")
    given = {name: value for name, value in flags.items() if value != _OF_RUN[name].default and value != []}
    if given.get("repeats", 1) != 1:
        raise InputError("train makes one model, and each repeat would be another. Remove --repeats")
    if unused := [f"--{name.replace('_', '-')}" for name in given if name in _FOR_STUDIES]:
        say(f"Ignored, since they are for `privfed run`: {', '.join(unused)}.", stderr=True)
    fields = {name: value for name, value in given.items() if name not in _FOR_STUDIES}
    study = Study(**fields) if study_file is None else Study.from_file(study_file, **fields)
    with show_log():
        guarantee = training.train(study, out, device=device).guarantee
    for part in (guarantee, guarantee.risk, guarantee.person, guarantee.person and guarantee.person.risk):
        if part:
            say(part.statement)
    say(f"Model card: {out / CARD}")


def _shared(parameter: inspect.Parameter) -> inspect.Parameter:
    """A parameter of `run`, with the help that it needs here."""
    if parameter.name in (*_HELP, *_FOR_STUDIES):
        option = Option(help=_HELP.get(parameter.name), hidden=parameter.name in _FOR_STUDIES)
        return parameter.replace(annotation=Annotated[get_args(parameter.annotation)[0], option])
    return parameter


# Typer reads a command's flags from its signature.
train.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [*(_shared(own) for own in _OF_RUN.values() if own.name != "out"), inspect.signature(train).parameters["out"]]
)
