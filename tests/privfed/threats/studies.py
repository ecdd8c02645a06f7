"""Small studies for the tests of attacks."""

from pathlib import Path

import privfed

EXAMPLES = Path(__file__).parents[3] / "examples"


def study(method, attacks, out=None, workers=1, **fields):
    usual = {"privacy": "none", "repeats": 1, "audit": False, "shadows": 6, "test_share": 0.7}
    return privfed.run(privfed.Study(methods=method, attacks=attacks, **{**usual, **fields}), out, workers=workers)


def found(cell, observer="server"):
    return {attack.name: attack for attack in cell.attacks if attack.observer == observer}
