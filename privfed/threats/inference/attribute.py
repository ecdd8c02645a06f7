"""Telling a hidden category of a known row, from the trained model."""

import numpy as np
import torch
from torch import Tensor

from attacks import inference
from privfed.threats.attack import Attack
from privfed.threats.games.hidden_column import AskedRows, ColumnSettings, HiddenColumn
from privfed.threats.guesses import GuessedValues


class AttributeInference(Attack):
    """The category that best fits both a public prior and the model's fit to the label (Fredrikson et al., 2014)."""

    name, game, observers, by_default = "attribute", HiddenColumn(), ("final-model",), False
    Settings = ColumnSettings
    view: AskedRows

    def finish(self) -> GuessedValues:
        view, public, count = self.view, self.view.public, self.view.hidden.stop - self.view.hidden.start
        values = public.x[:, view.hidden].argmax(1).numpy()
        prior = inference.attribute_prior(self._known(public.x, public.y), values, self._known(view.x, view.y), count)
        likelihoods = np.column_stack([self._likelihoods(value) for value in range(count)])
        note = f"the column “{self.settings.column}”"
        return GuessedValues(inference.likeliest_values(prior, likelihoods), note, prior=prior.argmax(1))

    def _known(self, x: Tensor, y: Tensor) -> np.ndarray:
        """The other columns and the target."""
        target = y[:, None] if y.is_floating_point() else torch.nn.functional.one_hot(y, self.view.facts.classes)
        return np.hstack([np.delete(x.numpy(), self.view.hidden, 1), target.numpy()])

    def _likelihoods(self, value: int) -> np.ndarray:
        """Of each row's target, were this its category. A personal model answers for its client's rows."""
        view, (outcome,) = self.view, self.view.outcomes
        x, scorers = view.x.clone(), view.owners * outcome.personal
        x[:, view.hidden.start + value] = 1
        outputs = torch.empty(len(x), view.facts.task.output_size)
        for model in np.unique(scorers).tolist():
            outputs[scorers == model] = outcome.predict(model, x[scorers == model])
        return view.facts.task.likelihoods(outputs, view.y)
