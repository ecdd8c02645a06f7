"""Checks that come before any arithmetic: given NaN, accountants hang or answer ε = 0."""

import math
from collections.abc import Callable
from numbers import Integral, Real

MAX_COUNT = 10**15


class InvalidValueError(ValueError):
    """A privacy parameter is out of range. `field` names it, and `problem` says what it must be."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.field} {self.problem}"


def _number(field: str, value: object, allowed: Callable[[float], bool], wanted: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value) or not allowed(float(value)):
        raise InvalidValueError(field, f"must be {wanted}, not {value!r}")
    return float(value)


def check_rate(field: str, value: object) -> float:
    return _number(field, value, lambda rate: 0 <= rate <= 1, "a number from 0 to 1")


def check_non_negative(field: str, value: object) -> float:
    return _number(field, value, lambda number: number >= 0, "a finite number that is 0 or more")


def check_positive(field: str, value: object) -> float:
    return _number(field, value, lambda number: number > 0, "a finite number above 0")


def check_delta(value: object) -> float:
    return _number("delta", value, lambda delta: 0 < delta < 1, "a number above 0 and below 1, such as 1e-5")


def check_count(field: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= MAX_COUNT:
        raise InvalidValueError(field, f"must be a whole number from {least} to {MAX_COUNT:.0e}, not {value!r}")
    return int(value)


def check_frozen(field: str, value: object) -> None:
    """Calibration is cached by plan, so a part that changed, or hid a setting from `==`, would get another's noise."""
    declared = vars(type(value)).get("__dataclass_params__")
    if declared is None or not (declared.frozen and declared.eq):
        raise InvalidValueError(field, f"must be a value: put @dataclass(frozen=True) on {type(value).__name__}")
    try:
        hash(value)
    except TypeError:
        raise InvalidValueError(field, f"must have hashable fields, such as tuples, unlike {value!r}") from None
