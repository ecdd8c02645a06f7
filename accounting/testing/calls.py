"""The check that a mechanism can be called as `mechanism(data, rng)`."""

import inspect
from collections.abc import Callable
from typing import Any

_NAMES_OF_RANDOMNESS = ("rng", "seed", "rand", "gen", "state")


def check_signature(mechanism: Callable[..., Any], *, needs_rng: bool) -> None:
    """Raise a TypeError that shows how to wrap a mechanism with other parameters."""
    if not callable(mechanism):
        raise TypeError(f"the mechanism must be a function of (data, rng), not a {type(mechanism).__name__}")
    try:
        signature = inspect.signature(mechanism, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    later = list(signature.parameters.values())[1:]
    rng = next((each for each in later if any(word in each.name.lower() for word in _NAMES_OF_RANDOMNESS)), None)
    try:
        signature.bind(None, None)
    except TypeError:
        pass
    else:
        # In mechanism(data, epsilon=1.0) the call would work, with the generator in the place of ε.
        if not later or later[0] is rng or not isinstance(later[0].default, int | float | str):
            return
    named = [each for each in later if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    passed = [
        f"{each.name}={'rng' if each is rng else '...'}" for each in named if each is rng or each.default is each.empty
    ]
    advice = f"Pass `lambda data, rng: mechanism({', '.join(['data', *passed])})`"
    if rng is None and needs_rng:
        advice = "This property needs all noise to come from rng, so make that its second parameter"
    elif rng is None:
        advice += ". It may draw its own noise"
    raise TypeError(
        "the mechanism is called as mechanism(data, rng), where rng is a numpy.random.Generator, "
        f"but its parameters are ({', '.join(signature.parameters)}). {advice}"
    )
