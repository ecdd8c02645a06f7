"""Attacks by name: every one in membership/, reconstruction/ or inference/, and a user's FILE.py:CLASS."""

import inspect
import pkgutil
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

from pydantic import ValidationError

from privfed.engine.messages import Payload
from privfed.errors import InputError, unknown
from privfed.files import explain
from privfed.methods.base import Settings
from privfed.threats import inference, membership, reconstruction
from privfed.threats.attack import Attack, Game
from privfed.user_code import is_reference, load_object

# The order of the tables. An attack that is not listed here comes last.
_ORDER = (
    *("loss", "lira", "lira-offline", "rmia", "rmia-offline", "fedmia-loss", "fedmia-cosine", "prompt-loss"),
    *("local-models", "trajectory", "synthetic-set", "logits", "class-vectors", "class-tracing", "embeddings"),
    *("shared-part", "analytic", "labels", "cosine", "nearest-record", "classes"),
)


def _is_attack(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, Attack) and not inspect.isabstract(found)


def _built_in() -> Iterator[type[Attack]]:
    for package in (membership, reconstruction, inference):
        for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for key, found in vars(import_module(entry.name)).items():
                if _is_attack(found) and found.__module__ == entry.name and not key.startswith("_"):
                    yield found


def _place(kind: type[Attack]) -> int:
    return _ORDER.index(kind.name) if kind.name in _ORDER else len(_ORDER)


ATTACKS: dict[str, type[Attack]] = {kind.name: kind for kind in sorted(_built_in(), key=_place)}
DEFAULT_ATTACKS = tuple(name for name, kind in ATTACKS.items() if kind.by_default)


def find_attack(name: str) -> type[Attack]:
    """A built-in attack, or FILE.py:CLASS.

    >>> find_attack("lira").game.least_shadows
    4
    """
    if name in ATTACKS:
        return ATTACKS[name]
    if not is_reference(name):
        raise unknown("attack", name, [*ATTACKS, "none", "FILE.py:CLASS"])
    found = load_object("attack", name)
    if not _is_attack(found):
        raise InputError(f"attack: {name} must be a subclass of privfed.threats.Attack that defines finish")
    for kind in (found, *found.companions):
        if fault := _fault(kind):
            raise InputError(f"attack: {kind.__name__} {fault}")
    return found


def chosen_attacks(
    names: Sequence[str], tables: Mapping[str, Any] | None, shadows: int
) -> dict[type[Attack], Settings]:
    """The attacks that a study names, each with its settings. Raises InputError for what can't run.

    Args:
        names: Built-in names, or FILE.py:CLASS.
        tables: The study's [attack_settings].
        shadows: The study's number of shadow federations.
    """
    kinds, tables = list(dict.fromkeys(map(find_attack, names))), tables or {}
    chosen: dict[type[Attack], Settings] = {}
    for kind in kinds:
        if (least := kind.game.least_shadows) and (shadows < least or shadows % 2):
            raise InputError(f"shadows: {kind.name} needs an even number, at least {least}, not {shadows}")
        try:
            settings = kind.Settings.model_validate(tables.get(kind.name, {}))
        except ValidationError as error:
            raise explain(error, kind.Settings, f"attack_settings of {kind.name}: ") from None
        chosen |= dict.fromkeys((kind, *kind.companions), settings)
    taken = [kind.name for kind in {*ATTACKS.values(), *chosen}]
    if len(set(taken)) < len(taken):
        raise InputError(f"attack: {max(taken, key=taken.count)!r} names two attacks. Give yours another `name`")
    if stray := [name for name in tables if name not in taken]:
        raise unknown("table in [attack_settings]:", stray[0], [kind.name for kind in kinds])
    return chosen


def _fault(kind: Any) -> str | None:
    """What is wrong with a user's class, if anything."""
    reads, observers = kind.reads, kind.observers
    if not isinstance(kind.name, str) or not kind.name:
        return "needs some text as its `name`"
    if not isinstance(getattr(kind, "game", None), Game):
        return "needs a game: set `game` to Membership(), VictimsBatch() or Eavesdropping()"
    if not isinstance(reads, tuple | list) or not all(isinstance(t, type) and issubclass(t, Payload) for t in reads):
        return "must set `reads` to a tuple of payload types, such as (Descent,)"
    if not isinstance(observers, tuple | list) or not observers or not set(observers) <= set(kind.game.observers):
        return f"must set `observers` to a tuple with some of {kind.game.observers}"
    if not reads and set(observers) != {"final-model"}:
        return "hears nothing: set `reads` to a tuple of payload types, such as (Descent,)"
    if not (isinstance(kind.Settings, type) and issubclass(kind.Settings, Settings)):
        return "must set `Settings` to a subclass of privfed.threats.Settings"
    return None
