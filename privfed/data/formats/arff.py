"""Weka's ARFF: a list of attributes, and then rows as in a CSV file. SciPy's reader has no text attributes."""

import re

from privfed.data import limits
from privfed.data.formats.grid import Grid
from privfed.data.formats.rows import check_names, fitted
from privfed.data.tables.text_column import TextColumn, tidy
from privfed.errors import InputError

_ATTRIBUTE = re.compile(r"""(?im)^[ \t]*@attribute[ \t]+(?:'((?:\\.|[^'\\\n])*)'|"([^"\n]*)"|([^\s{]+))[ \t]*(.*)""")


def is_arff(content: bytes) -> bool:
    """Whether the first line that is no comment names a relation."""
    return re.match(rb"(?i)(?:\s++|%.*+)*+@relation\b", content) is not None


def split(name: str, content: bytes) -> tuple[list[tuple[str, bool]], bytes]:
    """Each attribute's name and whether it is nominal, and the file with all lines but its rows emptied."""
    if (data := re.search(rb"(?im)^[ \t]*@data\b.*", content)) is None:
        raise InputError(f"{name} is an ARFF file without @data. Download it again")
    head, rows = content[: data.end()].decode(), re.sub(rb"\n[ \t]*%.*", b"\n", content[data.end() :])
    found = _ATTRIBUTE.findall(head)
    limits.check_table(name, 1, len(found))
    if not found or re.match(rb"\s*\{", rows) or any(kind.lower().startswith("relational") for *_, kind in found):
        raise InputError(f"{name} is a sparse or relational ARFF file, or lists no attributes. Save it as CSV")
    attributes = [(tidy("".join(title).replace("\\", "")), kind.startswith("{")) for *title, kind in found]
    return attributes, b"\n" * head.count("\n") + rows


def columns_of(name: str, grid: Grid, attributes: list[tuple[str, bool]]) -> list[TextColumn]:
    """The rows' cells under the attributes' names."""
    body = grid.select(~grid.is_blank())
    if not len(body.lines):
        raise InputError(f"{name} has a header and no rows")
    columns = [
        TextColumn(title, cells, body.lines, is_typed=True, role="nominal" if is_nominal else None)
        for (title, is_nominal), cells in zip(
            attributes, fitted(name, body, [t or "?" for t, _ in attributes]), strict=True
        )
    ]
    check_names(name, columns)
    return columns
