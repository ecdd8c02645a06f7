"""Membership attacks on the trained model, which every method has."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from attacks import membership
from privfed.threats.attack import Attack
from privfed.threats.games.membership import Candidates, Membership
from privfed.threats.scoring.calibrations import LIRA, Calibration


def _rmia(rmia: Callable[..., np.ndarray], target: np.ndarray, shadows: np.ndarray, members: np.ndarray) -> np.ndarray:
    count = members.shape[1]
    return rmia(target[:count], shadows[:, :count], members, target[count:], shadows[:, count:])


class Loss(Attack):
    """Minus a candidate's loss (Yeom et al., 2018). It mistakes easy records for members."""

    name, game, observers = "loss", Membership(), ("final-model",)
    view: Candidates

    def finish(self) -> Tensor:
        view = self.view
        outputs = view.final_outputs[:, : len(view.y)].double()
        return -view.facts.task.losses(outputs, view.y.expand(len(outputs), -1))


class Lira(Attack):
    """The likelihood ratio of a candidate's margin, between shadows with it and without (Carlini et al., 2022)."""

    name, game, observers = "lira", Membership(LIRA), ("final-model",)
    view: Candidates

    def finish(self) -> np.ndarray:
        return self.view.final_margins


class OfflineLira(Lira):
    """LiRA from the shadows without the candidate alone."""

    name, game = "lira-offline", Membership(Calibration(membership.lira_offline, 4))


class WholeClient(Lira):
    """Whether a client took part, by the sum of its records' LiRA scores. It trains its own targets and shadows."""

    name, game, by_default = "whole-client", Membership(LIRA, by_client=True), False


class Rmia(Attack):
    """A candidate's likelihood over its shadow mean, ranked among public records (Zarifzadeh et al., 2024)."""

    name, observers = "rmia", ("final-model",)
    game = Membership(Calibration(partial(_rmia, membership.rmia), 2, takes_population=True))
    view: Candidates

    def finish(self) -> np.ndarray:
        return self.view.final_likelihoods


class OfflineRmia(Rmia):
    """RMIA from the shadows without the candidate alone."""

    name = "rmia-offline"
    game = Membership(Calibration(partial(_rmia, membership.rmia_offline), 2, takes_population=True))
