"""A membership attack of your own: a client's update lowers the loss of its own records most.

privfed run --method fedavg --privacy record --epsilon 3 --attack examples/falling_loss.py:FallingLoss
"""

from pydantic import Field

from privfed.methods import Descent
from privfed.threats import LIRA, Attack, Membership, Settings


class DropSettings(Settings):
    """A study file sets these under [attack_settings.falling-loss]."""

    every: int = Field(2, ge=1)


class FallingLoss(Attack):
    """The fall in a candidate's loss along its client's updates, summed over the rounds."""

    name = "falling-loss"
    Settings = DropSettings
    reads = (Descent,)  # an update, a gradient or trained weights, whatever the method calls it
    game = Membership(LIRA)  # shadow federations show how far each loss falls anyway

    def start(self):
        """Several federations train at once, so there is a row of signals for each."""
        self.drops = self.view.table()

    def observe(self, heard):
        """Called with each round's updates, as they are sent."""
        if heard.round % self.settings.every:
            return
        view = self.view
        for federation, client, update in heard.rows():
            if len(own := view.held_by(client)):
                x, y = view.x[own][None], view.y[own][None]
                before = view.network.losses(update.start(), x, y)
                after = view.network.losses(update.start() + update.descent(), x, y)
                self.drops[federation, own] += (before - after)[0].numpy()

    def finish(self):
        """The game scores these against the truth, and does the same without DP as the control."""
        return self.drops
