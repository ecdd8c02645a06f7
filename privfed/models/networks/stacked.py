"""Any module that `torch.func` can run, with all lanes in one call."""

import copy
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import vmap

from accounting.mechanisms.clipping import Contributions
from privfed.models.networks.features import with_features
from privfed.models.networks.generic import Functional
from privfed.models.networks.interception import FitForStacks, TunedLayers
from privfed.models.networks.layers import Pass
from privfed.models.networks.limits import block_limits
from privfed.models.networks.network import Network, Outputs, RecordLoss
from privfed.tasks import Task


class StackedNetwork(Network):
    """A module under `vmap`, whose linear layers, convolutions, embeddings and norms take the tuned path.

    For records' gradients the module sees each record alone, so a gradient can depend on no other record.
    `activations` is the number of values that its layers give for one record, if that is known.
    """

    def __init__(self, module: nn.Module, task: Task, activations: int | None = None) -> None:
        super().__init__(module, task)
        self.limits = block_limits(self.size, activations, self.initial_weights.device)
        self._working = copy.deepcopy(module).eval()
        self._run = Functional(self._working)

    @torch.no_grad()
    def logits(self, weights: Tensor, x: Tensor) -> Tensor:
        return self._tuned(Pass(self.split(weights)), x, is_training=False).logits

    @torch.enable_grad()
    def gradient_sum(self, weights: Tensor, x: Tensor, y: Tensor, factors: Tensor) -> Tensor:
        tensors = self._leaves(weights)
        losses = self.task.losses(self._tuned(Pass(tensors), x.detach(), is_training=True).logits, y)
        gradients = torch.autograd.grad((losses * factors).sum(), tensors, materialize_grads=True)
        return torch.cat([gradient.reshape(len(weights), -1) for gradient in gradients], 1)

    def record_gradients(self, weights: Tensor, x: Tensor, y: Tensor, loss: RecordLoss | None = None) -> Contributions:
        stack = Pass(self._leaves(weights), records=x.shape[1])
        with torch.enable_grad():
            outputs = self._tuned(stack, x.detach(), is_training=True)
            return stack.record_gradients(self.task.losses(outputs.logits, y) if loss is None else loss(outputs))

    def _outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        """By torch's own layers, which have second derivatives."""
        self._set_mode(is_training=False)
        if len(x) == 1:
            return Outputs(*(part[None] for part in self._call(None, [tensor[0] for tensor in tensors], x[0])))
        return Outputs(*vmap(partial(self._call, None), randomness="different")(tensors, x))

    def _first_order_outputs(self, tensors: list[Tensor], x: Tensor) -> Outputs:
        return self._tuned(Pass(tensors), x, is_training=False)

    def _tuned(self, stack: Pass, x: Tensor, is_training: bool) -> Outputs:
        self._set_mode(is_training)
        call = vmap(partial(self._call, stack), randomness="different")
        if stack.records is None:
            return Outputs(*call(stack.handed, x))
        return Outputs(*(part[:, :, 0] for part in vmap(call, randomness="different")(stack.handed, x[:, :, None])))

    def _call(self, stack: Pass | None, tensors: Sequence[Tensor], x: Tensor) -> tuple[Tensor, Tensor]:
        """The features and logits of one lane's records."""
        call = partial(self._run, tensors, x)
        # A call meets the innermost mode first.
        with warnings.catch_warnings(), FitForStacks(), nullcontext() if stack is None else TunedLayers(stack, tensors):
            warnings.filterwarnings("ignore", "There is a performance drop")
            features, logits = with_features(self._working, call)
        return features[0], logits[0]

    def _leaves(self, weights: Tensor) -> list[Tensor]:
        return [tensor.requires_grad_() for tensor in self.split(weights.detach())]

    def _set_mode(self, is_training: bool) -> None:
        if self._working.training != is_training:
            self._working.train(is_training)
