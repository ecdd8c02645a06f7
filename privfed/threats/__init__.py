"""Attacks on a cell, and the games in which they are played. These names are what an attack of your own needs."""

from privfed.methods.base import Settings
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.games.eavesdropping import Eavesdropping
from privfed.threats.games.membership import Membership
from privfed.threats.games.victims import VictimsBatch
from privfed.threats.guesses import GuessedClasses, GuessedLabels, GuessedRecords
from privfed.threats.scoring.calibrations import LIRA, RATIO

__all__ = [
    "LIRA",
    "RATIO",
    "Attack",
    "Eavesdropping",
    "GuessedClasses",
    "GuessedLabels",
    "GuessedRecords",
    "Heard",
    "Membership",
    "NotApplicableError",
    "Settings",
    "VictimsBatch",
]
