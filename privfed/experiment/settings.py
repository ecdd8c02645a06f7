"""A study's [settings] tables: for all methods, and by privacy level, by method, or by both."""

from collections.abc import Mapping
from typing import Any

from privfed.errors import InputError, unknown
from privfed.methods.base import Method
from privfed.methods.registry import METHODS

LEVELS = ("none", "record", "client")


def settings_for(tables: Mapping[str, Any], name: str, method: type[Method], level: str) -> dict[str, Any]:
    """The more specific table wins. A shared table gives a method only the keys that it has."""
    shared = {**_values(tables), **_values(tables.get(level, {}))}
    own = tables.get(name, {})
    applicable = {key: value for key, value in shared.items() if key in method.Settings.model_fields}
    return {**applicable, **_values(own), **_values(own.get(level, {}))}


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


def _values(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if not isinstance(value, dict)}


def _check(table: Any, where: str, keys: list[str], subtables: list[str]) -> None:
    if not isinstance(table, dict):
        raise InputError(f"{where} must be a table, written [{where}]")
    for key, value in table.items():
        is_table = isinstance(value, dict)
        if key not in (subtables if is_table else keys):
            raise unknown(f"{'table' if is_table else 'key'} in [{where}]:", key, subtables if is_table else keys)
