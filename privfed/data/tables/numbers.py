"""Numbers as people and spreadsheets write them."""

import re
from functools import cache

from privfed.data.source import Decimal

MARKS: tuple[Decimal, ...] = (".", ",")

_UNIT = re.compile(r"^[$€£¥] ?|(?<=^-)[$€£¥] ?| ?[$€£¥%]$")
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9}
_INFINITE = {"inf", "+inf", "-inf", "infinity", "+infinity", "-infinity"}


def parse_number(text: str, decimal: Decimal) -> float | None:
    """The value of `text` with this decimal mark, or None. Thousands marks, currency and (negatives) are allowed."""
    if text.lower() in _INFINITE:
        return float(text)
    if text[:1].isalpha():  # the quick way out for a column of names
        return None
    text = text.translate(_FULL_WIDTH).removeprefix("'").replace("−", "-").replace("–", "-")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    scale = 0.01 if text.endswith("%") else 1.0
    if text[-1:] in _MULTIPLES and _UNIT.match(text):  # without a currency, M could be metres or male
        text, scale = text[:-1], _MULTIPLES[text[-1]]
    text = _UNIT.sub("", text)
    if text.endswith("-"):
        text = f"-{text[:-1]}"
    if not _pattern(decimal).fullmatch(text):
        return None
    thousands = "," if decimal == "." else "."
    return scale * float(text.translate({ord(mark): None for mark in f"{thousands} '’"}).replace(decimal, "."))


def is_number(text: str) -> bool:
    """Whether `text` is a number under either decimal mark."""
    return any(parse_number(text, mark) is not None for mark in MARKS)


@cache
def _pattern(decimal: Decimal) -> re.Pattern[str]:
    point, thousands = (r"\.", ",") if decimal == "." else (",", r"\.")
    grouped = rf"[1-9]\d{{0,2}}([{thousands} '’]\d{{3}})+|[1-9]\d?({thousands}\d\d)+{thousands}\d{{3}}"
    return re.compile(rf"[+-]?(({grouped}|\d+)({point}\d*)?|{point}\d+)([eE][+-]?\d+)?", re.ASCII)
