"""A study's [settings] tables: for all methods, and by privacy level, by method, or by both."""

from collections.abc import Mapping
from typing import Any

from privfed.errors import InputError, unknown
from privfed.methods.base import Method
from privfed.methods.parts.sgd import SgdMethod, not_followed
from privfed.methods.registry import METHODS

LEVELS = ("none", "record", "client")
_LENGTHS = {"local_steps", "local_epochs"}


def settings_for(tables: Mapping[str, Any], name: str, method: type[Method], level: str) -> dict[str, Any]:
    """The more specific table wins. A shared table gives a method only the keys that it has."""
    own, keys = tables.get(name, {}), _keys(method)
    shared = [{k: v for k, v in _values(table).items() if k in keys} for table in (tables, tables.get(level, {}))]
    for table in shared:
        if _has_one_length(method) and "local_steps" in table:  # local_epochs is then for a method that takes both
            table.pop("local_epochs", None)
    return layered(method, *shared, _values(own), _values(own.get(level, {})))


def layered(method: type[Method], *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later settings replace earlier ones. A round's length counts as one setting, in steps or in epochs."""
    found: dict[str, Any] = {}
    for layer in layers:
        if _has_one_length(method) and _LENGTHS & layer.keys():
            found = {key: value for key, value in found.items() if key not in _LENGTHS}
        found |= layer
    return found


def check_tables(tables: Mapping[str, Any], methods: Mapping[str, type[Method]], title: str = "settings") -> None:
    """Refuse any key that would be ignored without a word."""
    shared = sorted({key for method in methods.values() for key in method.Settings.model_fields})
    known = {**METHODS, **methods}
    _check(tables, title, shared, [*LEVELS, *known])
    for name, table in tables.items():
        if name in LEVELS:
            _check(table, f"{title}.{name}", shared, [])
        elif name in known:
            own = list(known[name].Settings.model_fields)
            _check(table, f"{title}.{name}", own, list(LEVELS))
            for level in set(LEVELS) & set(table):
                _check(table[level], f"{title}.{name}.{level}", own, [])
    for table in (tables, *(tables.get(level, {}) for level in LEVELS)):
        if untaken := [key for key in _values(table) if not any(key in _keys(own) for own in methods.values())]:
            raise InputError(f"{title}: {not_followed(next(iter(methods)), untaken)}")
        if table.keys() >= _LENGTHS and all(
            _has_one_length(own) for own in methods.values() if "local_epochs" in _keys(own)
        ):
            raise InputError(f"{title}: local_epochs and local_steps both set the length of a round; keep one")


def _keys(method: type[Method]) -> set[str]:
    keys = set(method.Settings.model_fields)
    return keys - method.sgd_options() if issubclass(method, SgdMethod) and not method.follows_sgd else keys


def _has_one_length(method: type[Method]) -> bool:
    return issubclass(method, SgdMethod) and "local_epochs" in method.sgd_options()


def _values(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if not isinstance(value, dict)}


def _check(table: Any, where: str, keys: list[str], subtables: list[str]) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table, written [{where}]")
    for key, value in table.items():
        is_table = isinstance(value, dict)
        if key not in (subtables if is_table else keys):
            raise unknown(f"{'table' if is_table else 'key'} in [{where}]:", key, subtables if is_table else keys)
