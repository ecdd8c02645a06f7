"""When two cells are the same category, and which type a column of labels has in the user's own program."""

import re
import unicodedata
from collections.abc import Collection

from privfed.data.source import Categories, Matching, ValueType
from privfed.data.tables.numbers import parse_number

_MANY_LETTERS = 6


def key_of(value: str, matching: Matching) -> str:
    """What is left of a value without the quirks of one spelling."""
    if matching == "exact":
        return value
    if matching == "number" and (number := parse_number(value, ".")) is not None:
        return repr(number + 0.0).removesuffix(".0")
    return unicodedata.normalize("NFKC", value).casefold().rstrip(".")


def matching_for(values: Collection[str]) -> Matching:
    """Numbers match by value, unless they are too long for a float to tell apart. An alphabet keeps its cases."""
    letters = {value for value in values if len(value) == 1 and value.islower()}
    if sum(value.lower() in letters for value in values if value.isupper()) >= _MANY_LETTERS:
        return "exact"
    numbers = (parse_number(value, ".") for value in values)
    return "number" if all(number is not None and abs(number) < 2**53 for number in numbers) else "text"


def class_type(labels: Categories) -> ValueType:
    """The type that labels were stored in, if their names, which a study may have declared, still fit it."""
    written = _type_of(labels.names)
    if labels.stored_as == "float" and written == "int":
        return "float"
    return "str" if labels.stored_as == "str" else written


def _type_of(names: Collection[str]) -> ValueType:
    """The type that pandas gives to a column of a text file with these values."""
    if all(name.lower() in ("true", "false") for name in names):
        return "bool"
    if all(re.fullmatch(r"[+-]?[0-9]{1,18}", name) for name in names):
        return "int"
    return (
        "float" if all(re.fullmatch(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?", n) for n in names) else "str"
    )
