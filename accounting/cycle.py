"""A fixed, public cycle of turns: the sampler for runs in which who takes part can't be kept secret."""

from dataclasses import dataclass, replace

import numpy as np

from accounting.events import Event
from accounting.ledger import OutsidePlanError
from accounting.samplers import Sampler, TurnRule
from accounting.units import UnitLists
from accounting.validation import check_count


@dataclass(frozen=True)
class Cycle(Sampler):
    """Unit u takes part in sample i of its stage if u − i is a multiple of `separation`.

    A unit's turns depend on its id alone. They earn no amplification: each is priced in full. The stage's rate only
    tells the stage apart, and 1/separation is the share of the units in one sample.
    """

    separation: int

    counts_by_stage = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "separation", check_count("separation", self.separation, least=1))

    def chooses(self, units: UnitLists, rates: np.ndarray, keys: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return (units.ids - np.repeat(draws, units.counts)) % self.separation == 0

    def event(self, unsampled: Event, rate: float) -> Event:
        return replace(unsampled, steps=-(-unsampled.steps // self.separation))

    def start(self) -> TurnRule:
        return _InTurn(self.separation)


class _InTurn(TurnRule):
    def __init__(self, separation: int) -> None:
        self._separation = separation

    def admit(self, number: int, units: np.ndarray) -> None:
        if ((units - number) % self._separation).any():
            raise OutsidePlanError(
                f"sample {number} takes a unit out of its cycle of {self._separation}, which may be an early turn"
            )

    def resume(self, samples: int) -> None:
        """A sample's number says whose turn it is, so nothing was lost."""
