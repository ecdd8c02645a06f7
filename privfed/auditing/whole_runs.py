"""Claims that price a run as a whole: by its ρ, or by the strategy that correlates its noise."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from accounting.correlated import Blt
from accounting.pricing.concentrated import Concentrated
from accounting.pricing.sensitivity import Squared, Turns, toeplitz_sensitivity, tree_sensitivity
from privfed.errors import InputError

Strategy = Literal["tree", "banded", "blt"]
Fields = Mapping[str, Any]

_OWN_KEYS = {"tree": set(), "banded": {"bands", "column_norm", "coefficients"}, "blt": {"decays", "weights"}}
_SHARED_KEYS = {"strategy", "rho", "turns", "separation"}
_STEP_KEYS = {"noise_multiplier", "steps", "rounds", "local_steps", "clip"}
KEYS = _SHARED_KEYS.union(*_OWN_KEYS.values())


def missing_keys(fields: Fields) -> list[str]:
    """The keys that these stated ones still need. One that is of no use raises `InputError`."""
    strategy = fields.get("strategy")
    usable = _SHARED_KEYS | _STEP_KEYS | _OWN_KEYS[strategy] if strategy else {"rho"}
    if not strategy and "rho" not in fields:
        return ["strategy (tree, banded or blt)"]
    if unused := sorted(fields.keys() - usable - {"neighbours", "noise", "records"}):
        what = f"the {strategy} strategy" if strategy else "rho and no strategy"
        raise InputError(f"{', '.join(unused)}: not used in a claim with {what}. Remove it")
    if fields.get("noise") == "laplace":
        raise InputError("noise: a claim with rho or a strategy can state only gaussian noise. Remove it")
    if "coefficients" in fields and fields.keys() & {"bands", "column_norm"}:
        raise InputError("coefficients: they state the whole strategy. Remove them, or bands and column_norm")
    if not strategy:
        return []
    needed = {"noise_multiplier": "", "turns": " (the most that one unit has)", "separation": " (j − i of two turns)"}
    if strategy == "blt":
        needed |= {"decays": " (one for each buffer)", "weights": " (one for each buffer)"}
    if strategy == "banded" and "coefficients" not in fields:
        needed["bands"] = " (or coefficients)"
    if "bands" not in fields:
        needed["steps"] = " (the rounds)"
    return [key + hint for key, hint in needed.items() if key not in fields]


def whole_run(fields: Fields) -> Concentrated:
    """The run that a complete claim states."""
    if "strategy" not in fields:
        return Concentrated(fields["rho"], fields.get("noise") == "gaussian")
    factor = 4 if fields.get("neighbours") == "replace-one" else 1
    least, most = sensitivity(fields)
    return Concentrated.of_sensitivity(Squared(factor * least, factor * most), fields["noise_multiplier"])


def sensitivity(fields: Fields) -> Squared:
    """Δ² of a claim's strategy, under zero-out neighbours."""
    if "bands" in fields:
        return _of_bands(fields)
    turns = Turns(fields["steps"], fields["separation"], fields["turns"])
    if fields["strategy"] == "tree":
        return tree_sensitivity(turns)
    if fields["strategy"] == "banded":
        return toeplitz_sensitivity(np.array(fields["coefficients"], dtype=np.float64), turns)
    squared = Blt(fields["decays"], fields["weights"]).sensitivity_squared(turns)
    return Squared(squared, squared)


def _of_bands(fields: Fields) -> Squared:
    """Columns whose bands don't overlap are orthogonal, whatever their entries are."""
    count = fields["turns"]
    if "steps" in fields:
        count = Turns(fields["steps"], fields["separation"], count).count
    if count > 1 and fields["bands"] > fields["separation"]:
        raise InputError(
            f"bands: {fields['bands']:,} is above the separation of {fields['separation']:,}, so the sensitivity "
            "depends on the strategy's entries. Give its coefficients instead"
        )
    squared = count * fields.get("column_norm", 1.0) ** 2
    return Squared(squared, squared)


def assumptions_of(fields: Fields) -> list[str]:
    """What the audit of such a claim takes on trust."""
    if "strategy" not in fields:
        is_gaussian = fields.get("noise") == "gaussian"
        noise = ["It adds continuous Gaussian noise to sums, without sampling."] if is_gaussian else []
        return [f"The whole run is zero-concentrated DP with ρ = {fields['rho']:g}. That was not recomputed.", *noise]
    found = [
        f"A unit has at most {fields['turns']:,} turn(s), any two of them j − i ≥ {fields['separation']:,} rounds "
        "apart. A source that counts the rounds between two turns states one less.",
        "Other units' turns don't depend on whether it exists. Who took part need not be secret.",
        f"Each turn is clipped in L2, and gets the {fields['strategy']} strategy's Gaussian noise, without restarts.",
    ]
    if "bands" in fields:
        found.append(f"Every column of the strategy has the norm {fields.get('column_norm', 1):g}.")
    return found
