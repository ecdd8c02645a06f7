"""`privfed inspect` and `privfed init`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from privfed.cli.output import AsJson, print_json, print_table, say
from privfed.errors import InputError

Data = Annotated[list[str] | None, Option(help="The same, as `privfed run` takes it; or one for each client.")]
TestData = Annotated[str | None, Option(help="A test set; by default 20% of the data.")]
PublicData = Annotated[str | None, Option(help="Rows that need no protection; by default 10% of the data.")]
LabelColumn = Annotated[str | None, Option(help="The column to predict.")]
ClientColumn = Annotated[str | None, Option(help="The column that names each row's client.")]
PersonColumn = Annotated[str | None, Option(help="The column that names each row's person.")]
Task = Annotated[str | None, Option(help="classification (the default), or regression to predict a number.")]
GroupColumn = Annotated[list[str] | None, Option(help="A column whose groups get their own figures; may be repeated.")]
FreeText = Annotated[list[str] | None, Option(help="A column of prose to learn from; may be repeated.")]
TextColumn = Annotated[list[str] | None, Option(help="A column to read as categories; may be repeated.")]
Header = Annotated[bool | None, Option(help="Without one, the columns are named 1, 2, …")]
Encoding = Annotated[str | None, Option(help="Of a text file that is not UTF-8, UTF-16 or Windows-1252.")]
Decimal = Annotated[str | None, Option(help="The decimal mark, . or , if a file leaves it in doubt.")]
Sheet = Annotated[str | None, Option(help="Of an Excel file, if several hold tables.")]
ImageSize = Annotated[int | None, Option(min=1, max=4096, help="The side that a folder's images are resized to.")]


def init(
    path: Annotated[str | None, Argument(help="A file, a folder or a built-in name; by default digits.")] = None,
    data: Data = None,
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
    out: Annotated[Path, Option(help="The file to write.")] = Path("study.toml"),
) -> None:
    """Write a commented study file for a data set."""
    options = {name: value for name, value in locals().items() if name not in ("path", "data", "out")}
    from privfed.study.template import write_template

    write_template(out, _named(path, data) or "digits", **options)
    say(f"Wrote {out}. Run it with: privfed run {out}")


def inspect(
    path: Annotated[str | None, Argument(help="A file, a folder, a built-in name, or a study file.")] = None,
    data: Data = None,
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
    as_json: AsJson = False,
) -> None:
    """Show how data is read."""
    options = {name: value for name, value in locals().items() if value is not None and name not in ("path", "as_json")}
    from privfed.data.description import describe
    from privfed.study.study import Study

    options["attacks"] = "none"  # or else their names are looked up, which imports torch
    if path and path.lower().endswith(".toml"):
        study = Study.from_file(path, **options)
    elif named := _named(path, data):
        study = Study(**options | {"data": named})
    else:
        raise InputError("say what to inspect: a file, a folder, a built-in name, or a study file")
    found = describe(study.read())
    if as_json:
        print_json(found)
        return
    if found["target"] is None:
        say(f"{found['rows']:,} rows. Classes of {found['label']!r}: {', '.join(found['classes'])}")
    else:
        say(f"{found['rows']:,} rows. The target {found['label']!r} runs {found['target']}")
    for name, groups in found["groups"].items():
        say(f"Groups of {name!r}: {groups}")
    if found["clients"] is not None:
        say(f"{len(found['clients']):,} clients")
    if found["persons"] is not None:
        say(f"{found['persons']:,} persons")
    if found["test_rows"] is not None:
        say(f"{found['test_rows']:,} of the rows are its own test set")
    rows = [(column["name"], column["kind"], column["missing"], column["summary"]) for column in found["columns"]]
    print_table(("column", "read as", "missing", "values"), rows)
    for note in found["notes"]:
        say(note)


def _named(path: str | None, data: list[str] | None) -> str | list[str]:
    """The data that the argument and --data name together."""
    names = [*([path] if path else []), *(data or [])]
    return names[0] if len(names) == 1 else names
