"""Rebuilding records by searching for inputs whose gradient points the way that the update does."""

import copy
from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from attacks import inversion
from privfed.devices import offloaded
from privfed.engine.channel import ObserverName
from privfed.methods.base import Count, Settings
from privfed.tasks import Classification
from privfed.threats.attack import NotApplicableError
from privfed.threats.games.victims import VictimsBatch
from privfed.threats.guesses import GuessedRecords
from privfed.threats.reconstruction.first_update import OnFirstUpdate

_TOTAL_VARIATION, _MOST_PUBLIC = 1e-4, 10_000
_MET_NAN = "the objective turned NaN, and the best finite iterate was kept"


class SearchSettings(Settings):
    """The number of `steps` of each search, and of `restarts` from other noise. By default the attack chooses."""

    steps: Count | None = None
    restarts: Count | None = None


class Cosine(OnFirstUpdate):
    """One record, by gradient matching with total variation, from its recovered label (Geiping et al., 2020)."""

    name, game, Settings = "cosine", VictimsBatch(), SearchSettings
    observers: ClassVar[tuple[ObserverName, ...]] = ("server", "participant")
    _dense_steps, _other_steps, _restarts = 200, 1000, 1

    def finish(self) -> GuessedRecords:
        return self._matched(self.labels() if self._has_classes else None, 1)

    @property
    def _has_classes(self) -> bool:
        return isinstance(self.view.facts.task, Classification)

    def _matched(self, labels: Tensor | None, local_steps: int, note: str | None = None) -> GuessedRecords:
        """Trials that start from the same weights run as one batch. Each keeps the restart that matches best.

        Without `labels`, a regression's residuals are searched too, and each restart is made with both signs.
        """
        view, network, update = self.view, self.view.network, self.update()
        restarts, bases = (self.settings.restarts or self._restarts) * (2 if labels is None else 1), update.start()
        shape = (len(bases) * restarts, view.records, *view.facts.input_shape)
        noise = torch.from_numpy(view.streams.public("inversion").standard_normal(shape, dtype=np.float32))
        trials = torch.arange(len(bases)).repeat_interleave(restarts)
        is_image = view.facts.has_images and min(view.facts.input_shape[1:]) > 1
        invert: Callable[..., inversion.Reconstruction] = inversion.invert_without_targets
        targets = 1.0 - 2 * ((torch.arange(len(trials))[:, None] + torch.arange(view.records)) % 2)
        if labels is not None:
            training = {"local_steps": local_steps, "local_rate": update.step_size, "losses": network.task.losses}
            invert, targets = partial(inversion.invert_by_cosine, **training), labels[trials]  # type: ignore[arg-type]
        best, module = [], copy.deepcopy(network.module)
        for rows in torch.arange(len(trials)).split(len(trials) if (bases == bases[0]).all() else restarts):
            module.load_state_dict(network.unflatten(bases[trials[rows[0]]]), strict=False)
            try:
                found = offloaded(
                    invert,
                    module,
                    network.unflatten(-update.delta[trials[rows]]),
                    targets[rows],
                    noise[rows],
                    view.bounds,
                    self.settings.steps or (self._dense_steps if network.is_linear_chain else self._other_steps),
                    total_variation=_TOTAL_VARIATION * is_image,
                )
            except RuntimeError as error:
                raise NotApplicableError(f"The model could not be differentiated twice: {str(error)[:200]}") from error
            winners = found.matching_loss.view(-1, restarts).argmin(1)
            best.append(found.inputs[winners + restarts * torch.arange(len(winners))])
            note = note or (_MET_NAN if found.met_nan.any() else None)
        return GuessedRecords(torch.cat(best), note=note)


class Batch(Cosine):
    """The same for one step on 8 records, whose repeated labels are recovered first (Wainakh et al., 2022)."""

    name, game, observers, by_default = "batch", VictimsBatch(records=8, trials=2), ("server",), False
    _dense_steps, _other_steps, _restarts = 1000, 2000, 2

    def finish(self) -> GuessedRecords:
        view, update = self.view, self.update()
        if not self._has_classes:
            return self._matched(None, 1, f"{view.records} records, without their targets")
        last = self.output_layer(-update.delta / (update.step_size or 1))
        predicted = None
        if last.dim() == 2 and view.facts.privacy.unit != "record":  # clipping each record hides the true scale
            predicted = view.network.predict(update.start()[0], view.public.x[:_MOST_PUBLIC]).softmax(1).mean(0)
        labels = torch.stack([inversion.recover_labels(own, view.records, predicted) for own in last])
        return self._matched(labels, 1, f"{view.records} records, from recovered labels")


class MultiStep(Batch):
    """The same through 4 local steps on 4 records, with their true labels."""

    name, game = "multi-step", VictimsBatch(records=4, steps=4, trials=2, gives_labels=True)

    def finish(self) -> GuessedRecords:
        steps = self.update().steps or 1
        assert self.view.labels is not None
        note = f"{self.view.records} records, in each of {steps} steps, with their true labels"
        return self._matched(self.view.labels, steps, note)
