"""Rebuilding a batch of a table's rows, with the help of its schema."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from attacks import inversion
from privfed.data.encoding import TableEncoding
from privfed.devices import offloaded
from privfed.methods.base import Count, Settings
from privfed.threats.attack import NotApplicableError
from privfed.threats.games.victims import VictimsBatch
from privfed.threats.guesses import GuessedRecords
from privfed.threats.reconstruction.first_update import OnFirstUpdate


class TableSettings(Settings):
    """The number of `steps` of each search, and of the `restarts` that are pooled."""

    steps: Count = 600
    restarts: Count = 8


class TabLeak(OnFirstUpdate):
    """8 rows of a table, by matching a gradient with mixtures of categories, and pooling (Vero et al., 2023)."""

    name, game, by_default = "tableak", VictimsBatch(records=8, trials=4, gives_labels=True), False
    Settings = TableSettings

    def finish(self) -> GuessedRecords:
        view, network, restarts = self.view, self.view.network, self.settings.restarts
        if not isinstance(view.encoding, TableEncoding):
            raise NotApplicableError("The data is not a table. `batch` inverts other records.")
        assert view.labels is not None
        update = self.update()
        layout = inversion.RowLayout(tuple(view.encoding.one_hot.values()), *view.bounds, view.public.x.mean(0))
        bases, shape = update.start(), (view.federations, restarts, view.records, view.encoding.width)
        noise = torch.from_numpy(view.streams.public("inversion").random(shape, dtype=np.float32))
        found, module = [], copy.deepcopy(network.module)
        for trials in torch.arange(len(bases)).split(len(bases) if (bases == bases[0]).all() else 1):
            module.load_state_dict(network.unflatten(bases[trials[0]]), strict=False)
            gradients = network.unflatten(-update.delta[trials.repeat_interleave(restarts)])
            known = module, gradients, view.labels[trials], network.task.losses, layout
            try:
                found.append(offloaded(_inverted, *known, noise[trials], self.settings.steps))
            except RuntimeError as error:
                raise NotApplicableError(f"The model could not be differentiated twice: {str(error)[:200]}") from error
        note = f"{view.records} rows, with their true labels"
        note += "; the objective turned NaN" * any(own.met_nan.any() for own in found)
        return GuessedRecords(torch.cat([own.inputs for own in found]), note=note)


def _inverted(
    module: nn.Module,
    gradients: dict[str, Tensor],
    labels: Tensor,
    losses: Callable[[Tensor, Tensor], Tensor],
    layout: inversion.RowLayout,
    noise: Tensor,
    steps: int,
) -> inversion.Reconstruction:
    repeated = labels.repeat_interleave(noise.shape[1], 0)
    mismatch = inversion.gradient_mismatch(module, gradients, repeated, noise.dtype, losses=losses)
    # A regression's targets all differ, and rows with near ones trade places between restarts.
    groups = torch.zeros_like(labels) if labels.is_floating_point() else labels
    return inversion.invert_table(mismatch, layout, groups, noise, steps)
