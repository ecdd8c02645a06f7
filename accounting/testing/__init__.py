"""Hypothesis strategies and ready properties for any mechanism, written as `mechanism(data, rng) -> array`.

`data` is a float64 array with one row for each unit, and `rng` a NumPy generator from which all noise must come.
The properties are seeded, so Hypothesis can shrink a failure. `assert_private` asks less: it takes any input, outputs
that are labels, lists or dicts, and noise from anywhere.
"""

from importlib.util import find_spec

if find_spec("hypothesis") is None:
    raise ImportError("accounting.testing needs Hypothesis. Run: pip install hypothesis")

from accounting.testing.private import assert_private
from accounting.testing.properties import assert_independent, assert_noise_scale, assert_sensitivity
from accounting.testing.strategies import Pair, Settings, datasets, extreme_records, mechanism_settings, neighbours

__all__ = [
    "Pair",
    "Settings",
    "assert_independent",
    "assert_noise_scale",
    "assert_private",
    "assert_sensitivity",
    "datasets",
    "extreme_records",
    "mechanism_settings",
    "neighbours",
]
