"""One client's update, and what can be read from it without a search."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, func, nn

from attacks import inversion
from privfed.errors import ModelError
from privfed.models.adapted import Adapted
from privfed.models.networks.order import in_order_of_use, uses_of
from privfed.threats.recorded.batch_norm import Statistics, batch_statistics, norms_of
from privfed.threats.recorded.faults import ROWS_AT_ONCE, check_outputs
from privfed.threats.recorded.training import Training, Weights, flat, gradients

_MOST_LABEL_GUESSES = 10


@dataclass(frozen=True)
class Update:
    """One client's recorded update, and how it is taken to have been made.

    Attributes:
        module: The model, with the weights from before.
        change: After minus before, for each parameter that moved.
        statistics: Those of the client's batch, where BatchNorm's buffers give them away.
    """

    module: Adapted
    change: Weights
    statistics: Statistics
    input_shape: tuple[int, ...]
    records: int
    training: Training

    @property
    def weights(self) -> Weights:
        """Those that moved, as they were before."""
        return {name: self.module.get_parameter(name).detach() for name in self.change}

    def repeated(self, x: Tensor, y: Tensor, drops_out: bool = False) -> "Update":
        """The update that the same training on these records would make, with no defence."""
        after = self.training.trained(self.module, list(self.change), x, y, drops_out)
        change = {name: (after[name] - own).nan_to_num(0, 0, 0) for name, own in self.weights.items()}
        shown = batch_statistics(self.module, after, self.training.steps)
        statistics = {name: own.nan_to_num(0, 0, 0) for name, own in shown.items() if name in self.statistics}
        return replace(self, change=change, statistics=statistics)

    @property
    def first_layer(self) -> tuple[Tensor, Tensor] | None:
        """The changes of the weight and the bias of a linear layer that takes the inputs, if it runs first."""
        weight, bias, *_ = [*self._changes_in_use, torch.zeros(())]
        is_linear = weight.shape[1:] == (math.prod(self.input_shape),) and bias.shape == weight.shape[:1]
        return (weight, bias) if is_linear else None

    @property
    def label_guesses(self) -> list[Tensor]:
        """The labels that the output layer shows, and then others that are worth trying where it leaves a doubt."""
        classes, count = self.module.outputs, self.records
        width = 1 if self.module.has_one_logit else classes
        layers = [-own for own in reversed(self._changes_in_use) if own.shape[:1] == (width,)]
        last = min(layers, key=Tensor.dim, default=None)
        guesses = [torch.arange(count) % classes]
        if last is not None:
            rows = last.reshape(width, -1)
            guesses = [inversion.recover_labels(torch.cat([-rows, rows]) if width == 1 else rows, count)]
        if count == 1 and classes <= _MOST_LABEL_GUESSES and (last is None or last.dim() > 1):
            guesses += list(torch.arange(classes)[:, None])
        if count > 1 and classes == 2:  # the bias shows only which class is the more common
            shares = np.linspace(0, count, _MOST_LABEL_GUESSES - 1).round()
            guesses += [(torch.arange(count) >= share).long() for share in shares]
        return [torch.tensor(own) for own in dict.fromkeys(tuple(guess.tolist()) for guess in guesses)]

    def counted_labels(self, typical: Tensor) -> list[Tensor]:
        """Labels that the last bias shows beside the prediction for a `typical` record, for each scale of the step."""
        biases = [-own for own in self._changes_in_use if own.shape == (self.module.outputs,)]
        if not biases or self.module.outputs <= 2:  # `label_guesses` has the shares of two classes
            return []
        predicted = self.module(typical[None])[0].detach().softmax(0)
        slope, scales = biases[-1] / biases[-1].abs().max(), torch.linspace(0, 1, _MOST_LABEL_GUESSES + 1)
        return [inversion.recover_labels(scale * slope, self.records, predicted) for scale in scales]

    @property
    def tokens(self) -> dict[str, Tensor]:
        """By embedding, the rows that moved, unless all did. They are the tokens in the client's records."""
        tables = {f"{name}.weight" for name, layer in self.module.named_modules() if isinstance(layer, nn.Embedding)}
        moved = {name: own.any(1) for name, own in self.change.items() if name in tables}
        return {name: rows.nonzero()[:, 0] for name, rows in moved.items() if not rows.all()}

    def membership_scores(self, x: Tensor, y: Tensor) -> dict[str, np.ndarray]:
        """How far the update lowered each candidate's loss, and its cosine with the candidate's own descent."""
        module, direction = self._for_lone_records(x), nn.functional.normalize(flat(self.change).double(), 2, 0, 1e-100)
        check_outputs(module, x)
        before = {name: own.clone().requires_grad_() for name, own in self.weights.items()}
        after = {name: own + self.change[name] for name, own in self.weights.items()}

        def losses(weights: Weights) -> Tensor:
            logits = torch.cat([func.functional_call(module, weights, (part,)) for part in x.split(ROWS_AT_ONCE)])
            return nn.functional.cross_entropy(logits.double(), y, reduction="none")

        with torch.enable_grad():
            own = (flat(gradients(module, before, *pair)).double() for pair in zip(x[:, None], y[:, None], strict=True))
            cosines = torch.stack([-gradient @ direction / gradient.norm().clamp(min=1e-100) for gradient in own])
        scores = {"loss-drop": losses(self.weights) - losses(after), "update-cosine": cosines}
        if not (finite := torch.stack(list(scores.values())).isfinite().all(0)).all():
            raise ModelError(
                f"model: on candidate {int(finite.int().argmin()) + 1}, its gradient or its loss after the update is "
                "NaN or infinite. Add a small constant under a root, a logarithm or a division"
            )
        return {name: values.numpy() for name, values in scores.items()}

    @cached_property
    def _changes_in_use(self) -> list[Tensor]:
        return in_order_of_use(self.change, uses_of(self.module, self.input_shape))

    def _for_lone_records(self, x: Tensor) -> nn.Module:
        """In evaluation mode, with the statistics of the client's batch, or else those of the candidates `x`."""
        module = self.training.prepared(self.module)
        layers = {name: layer for name, layer in norms_of(module).items() if layer.training}
        for layer in layers.values():
            layer.momentum, layer.track_running_stats = 1.0, True
            layer.running_mean, layer.running_var = torch.zeros(layer.num_features), torch.ones(layer.num_features)
        if layers and len(x) > 1:
            module(x[:ROWS_AT_ONCE])
        for name in layers.keys() & self.statistics.keys():
            layers[name].running_mean, layers[name].running_var = (
                self.statistics[name][0],
                self.statistics[name][1] ** 2,
            )
        return module.eval()
