"""`privfed methods` and `privfed inspect`."""

from typing import Annotated

from typer import Argument, Option

from privfed.cli.output import AsJson, print_json, print_table, say


def methods(as_json: AsJson = False) -> None:
    """List the methods, with their privacy levels, variants and messages."""
    from privfed.methods.registry import METHODS

    listed = [
        {"name": name, "levels": kind.levels, "variants": kind.variants, "sends": kind.sends}
        for name, kind in METHODS.items()
    ]
    if as_json:
        print_json({"methods": listed})
    else:
        rows = [(m["name"], ", ".join(m["levels"]), ", ".join(m["variants"]), m["sends"]) for m in listed]
        print_table(("method", "privacy", "variants", "sends"), rows)


def inspect(
    path: Annotated[str, Argument(help="A CSV or .npz file, or a built-in name.")],
    label_column: Annotated[str | None, Option(help="The column to predict.")] = None,
    client_column: Annotated[str | None, Option(help="The column that names each row's client.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show how a data file is read."""
    from privfed.data.dataset import read_source
    from privfed.data.description import describe

    found = describe(read_source(path, label_column, client_column))
    if as_json:
        print_json(found)
        return
    say(f"{found['rows']:,} rows. Classes of {found['label']!r}: {', '.join(found['classes'])}")
    if found["clients"] is not None:
        say(f"{len(found['clients']):,} clients")
    rows = [(column["name"], column["kind"], column["missing"], column["summary"]) for column in found["columns"]]
    print_table(("column", "read as", "missing", "values"), rows)
    for note in found["notes"]:
        say(note)
