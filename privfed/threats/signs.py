"""Finding out which way an `UnsignedUpdate` points."""

import math
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import cosine_similarity

from privfed.data.dataset import Dataset
from privfed.engine.channel import SERVER, Messages, Observer
from privfed.engine.holdings import Holding, Intervention
from privfed.engine.messages import UnsignedUpdate
from privfed.engine.simulation import run_stack
from privfed.experiment.cells import PlannedCell, records_of

_ROWS, _LEAST_COSINE, _DEVIATIONS = 256, 0.05, 4


def signs_of(cell: PlannedCell, dataset: Dataset, name: str, rounds: int) -> tuple[int, ...]:
    """The factors that may turn the message `name` into a change of the weights: (1,), (−1,), or both if in doubt.

    A trial of some `rounds` on public rows, without noise, shows whether the message points against the gradient.
    It reads no private record, so it gives an attack nothing that a real attacker lacks.
    """
    recipe, records, rows = cell.recipe(), records_of(dataset), dataset.splits.public[:_ROWS]
    owners = np.arange(len(rows)) % cell.facts.clients
    cosines: dict[int, float] = {}

    def compare(messages: Messages) -> None:
        update = messages.payload
        for row, sender in enumerate(messages.senders.tolist() if messages.name == name else ()):
            own = rows[owners == sender][: recipe.network.limits.units]
            if isinstance(update, UnsignedUpdate) and sender != SERVER and sender not in cosines and len(own):
                x, y = records.x[own][None], records.y[own][None]
                gradient = recipe.network.gradient_sum(update.start()[row, None], x, y, torch.ones(y.shape))[0]
                cosines[sender] = -float(cosine_similarity(update.delta[row].double(), gradient.double(), 0, 1e-100))

    with suppress(Exception):  # a method that can't run so leaves the sign in doubt
        run_stack(
            replace(recipe, plans=tuple(plan.scaled(0) for plan in recipe.plans)),
            records,
            [Holding(rows, owners, cell.secrets("sign"))],
            [(Observer("server", reads=(UnsignedUpdate,)), compare)],
            Intervention(tuple(rows.tolist()), (0,), rounds, local_steps=1),
        )
    mean = sum(cosines.values()) / max(1, len(cosines))
    if abs(mean) > max(_LEAST_COSINE, _DEVIATIONS / math.sqrt(recipe.network.size * max(1, len(cosines)))):
        return (1,) if mean > 0 else (-1,)
    return 1, -1
