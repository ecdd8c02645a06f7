"""Rebuilding a small class's records from its vector, with the public split as the prior."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from attacks.inversion import NormalPrior, most_likely_records
from privfed.devices import on_current_device
from privfed.engine.channel import SERVER
from privfed.engine.messages import ByClass
from privfed.methods.class_outputs import ClassDerivatives, ClassOutputs
from privfed.models.networks.network import Network
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.class_outputs import class_outputs_of, in_class_order, initial_network, of_width, outputs_under
from privfed.threats.games.one_class import OneClass, OneClassSettings
from privfed.threats.games.victims import Victims
from privfed.threats.guesses import GuessedRecords
from privfed.threats.scoring.reconstructions import class_means

_MOST_COMPARED = 256
_SLACK, _SWITCH_WIDTH = 0.03, 0.3
_RARELY, _MAYBE = 1e-3, 0.2
_TINY = 1e-20

Surprise = Callable[[Tensor], Tensor]


class ClassInversion(Attack):
    """The records behind one class's vector: a mean of features or logits, or FedL2G's gradient in warm-up."""

    name, game, reads, Settings = "class-inversion", OneClass(), (ByClass,), OneClassSettings
    observers = ("server", "participant")
    view: Victims

    def start(self) -> None:
        self._outputs = class_outputs_of(self.view.method)
        self._heard: dict[int, list[Tensor]] = {}
        self._from_server = False

    def observe(self, heard: Heard) -> None:
        self._from_server = bool(heard.senders[0] == SERVER)
        table = in_class_order(heard.payload, self.view.facts.classes, self._outputs, self._from_server)
        for trial, vectors in zip(heard.federations.tolist(), table, strict=True):
            self._heard.setdefault(trial, []).append(vectors)

    def finish(self) -> GuessedRecords:
        view, outputs = self.view, self._outputs
        assert view.labels is not None
        count, order = self.settings.records, view.streams.public("inversion").permutation(len(view.public.y))
        x, y, labels = on_current_device((view.public.x[order], view.public.y[order], view.labels[:, -1]))
        network, sent = initial_network(view, outputs, outputs.architectures[0]), on_current_device(self._sent())
        typical = class_means(
            view.public.x.numpy(), view.public.y.numpy(), view.public.y[order[:_MOST_COMPARED]].numpy()
        )
        compared = x[:_MOST_COMPARED], on_current_device(torch.from_numpy(typical))
        if isinstance(outputs, ClassDerivatives):
            surprise = _of_zeros(outputs, network, sent, labels, count, *compared)
            source = f"the zeros of a warm-up gradient, beside {view.records - count} unknown quiz and batch records"
        else:
            surprise, source = _of_means(outputs, network, sent, labels, count, *compared), "their mean output"
        prior, bounds = NormalPrior.of(x, y, labels), on_current_device(view.bounds)
        try:
            found = most_likely_records(surprise, prior, count, bounds, self.settings.steps)
        except RuntimeError as error:
            raise NotApplicableError(f"The model could not be differentiated in its inputs: {error!s:.200}") from error
        note = f"a class of {count} record(s) at a client that has not trained, from {source}"
        return GuessedRecords(found.cpu(), note=note + ", with all other clients idle" * self._from_server)

    def _sent(self) -> Tensor:
        """[trials, classes, width]. A participant takes what the first round changed in the server's vectors."""
        heard = {trial: own[-1] - own[0] if self._from_server else own[0] for trial, own in self._heard.items()}
        nothing = torch.zeros_like(next(iter(heard.values())))
        return torch.stack([heard.get(trial, nothing) for trial in range(self.view.federations)])


def _of_means(
    outputs: ClassOutputs, network: Network, sent: Tensor, y: Tensor, count: int, x: Tensor, means: Tensor
) -> Surprise:
    """A normal likelihood. The classes that the victim lacks hold only noise, which shows how much there is."""
    own, typical = (outputs_under(network, network.initial_weights, inputs, outputs) for inputs in (x, means))
    sent = of_width(sent, own.shape[1])
    wanted = sent[torch.arange(len(y), device=y.device), y]
    others = sent * (torch.arange(sent.shape[1], device=y.device) != y[:, None])[..., None]
    noise = others.square().sum(1).mean(1) / (sent.shape[1] - 1)
    precision = wanted.any(1) * count**2 / (_SLACK * (own - typical).square().mean() + noise + _TINY)

    def surprise(guess: Tensor) -> Tensor:
        mean = outputs.part(network.forward(network.initial_weights[None], guess)).mean(1)
        return precision * (mean - wanted).square().sum(1) / 2

    return surprise


def _of_zeros(
    outputs: ClassOutputs, network: Network, sent: Tensor, y: Tensor, count: int, x: Tensor, means: Tensor
) -> Surprise:
    """A feature's derivative is zero where its ReLU is off for all of the class's records, whatever the quiz is.

    Noise leaves no zeros, and the smallest entries then stand in for them.
    """
    features = outputs_under(network, network.initial_weights, x, outputs)
    switches, width = _switches(network, features, x), features.shape[1]
    with torch.no_grad():
        public = switches(x)
        softness = _SWITCH_WIDTH * (public - switches(means)).square().mean().sqrt() + _TINY
    sizes, trials = of_width(sent, width).abs(), torch.arange(len(y), device=y.device)
    own, mostly_off = sizes[trials, y], ((features == 0).to(sizes.dtype).mean(0) ** count).mean()
    is_zero = own <= torch.where((own == 0).any(1), 0, own.quantile(mostly_off, 1))[:, None]
    # Where every class has a zero, the unit may be off for the whole quiz instead.
    log_doubt = torch.where(sizes.any(1), _RARELY, _MAYBE).log()

    def surprise(guess: Tensor) -> Tensor:
        each_off = functional.logsigmoid(-switches(guess.flatten(0, 1)) / softness)
        all_off = (_pooled(each_off, width) * max(1, public.shape[1] / width)).unflatten(0, guess.shape[:2]).sum(1)
        some_on = (-all_off.clamp(max=-_TINY).expm1()).log()
        return own.any(1) * -torch.where(is_zero, torch.logaddexp(all_off, some_on + log_doubt), some_on).sum(1)

    return surprise


def _switches(network: Network, features: Tensor, x: Tensor) -> Callable[[Tensor], Tensor]:
    """The function from records to what the model's last ReLU takes, if its outputs are the `features` of `x`."""
    module, taken = copy.deepcopy(network.module).eval().requires_grad_(False), list[Tensor]()
    for layer in module.modules():
        if isinstance(layer, nn.ReLU):
            layer.inplace = False
            layer.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0]))

    def switches(records: Tensor) -> Tensor:
        taken.clear()
        module(records)
        return taken[-1].reshape(len(records), -1)

    module(x[:2])
    if not taken or not torch.allclose(_pooled(switches(x[:2]).relu(), features.shape[1]), features[:2], 1e-3, 1e-4):
        raise NotApplicableError("The guided outputs do not come straight from an nn.ReLU, so they show no zeros.")
    return switches


def _pooled(values: Tensor, width: int) -> Tensor:
    return values if values.shape[1] == width else functional.adaptive_avg_pool1d(values, width)
