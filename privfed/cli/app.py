"""The commands, and the exit status of each way to fail."""

import os
import sys
import traceback
from typing import Annotated

import typer

from privfed.cli import arithmetic, audits, datasets, listings, recorded, studies, training
from privfed.cli.output import Status, say
from privfed.errors import InputError
from privfed.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    studies.run,
    studies.report,
    training.train,
    audits.audit,
    recorded.attack,
    listings.methods,
    listings.attacks,
    datasets.init,
    datasets.inspect,
    arithmetic.epsilon,
    arithmetic.calibrate,
):
    app.command(cls=audits.AuditCommand if command is audits.audit else None)(command)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"privfed {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Evaluate the privacy of federated learning."""


def main(arguments: list[str] | None = None) -> None:
    """Run the `privfed` command with `arguments`, by default the process's own, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")  # not every terminal can print ε
    try:
        app(arguments, prog_name="privfed")
    except Exception as error:
        sys.exit(_report(error))


def _report(error: Exception) -> Status:
    from accounting import InvalidValueError
    from reports import ReportError

    if isinstance(error, InvalidValueError):
        say(f"Error: --{error.field.replace('_', '-')}: {error}", stderr=True)
    elif isinstance(error, InputError | ReportError):
        say(f"Error: {error}", stderr=True)
    else:
        say(f"Internal error: {type(error).__name__}: {error}", stderr=True)
        details = traceback.format_exc() if os.environ.get("PRIVFED_DEBUG") else "Set PRIVFED_DEBUG=1 for details."
        say(details, stderr=True)
        return Status.INTERNAL_ERROR
    return Status.BAD_INPUT
