"""Handing each message to the attacks that read its type. This is the only code that sees a message's name."""

import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from privfed.data.dataset import Dataset
from privfed.engine import messages as payloads
from privfed.engine.channel import SERVER, Messages, Observer, ObserverName, Subscription
from privfed.engine.messages import Descent, Opaque, Payload, UnsignedUpdate
from privfed.errors import InputError
from privfed.tasks import NeedsClassesError
from privfed.threats.attack import Attack, Findings, Heard, Match, NotApplicableError
from privfed.threats.guesses import AttackError
from privfed.threats.signs import signs_of
from privfed.threats.view import View

_MOST_REPEATS = 8
_DECLINED = object()


class Source(NamedTuple):
    """One of a method's messages, as one instance of an attack hears it.

    `repeat` counts how often its sender had sent it before in the same round, and `sign` is the factor on an
    `UnsignedUpdate` whose sign is in doubt.
    """

    name: str = ""
    type: str = ""
    from_server: bool = False
    repeat: int = 0
    sign: int = 1

    @property
    def label(self) -> str:
        return self.name + f" ({self.repeat + 1})" * bool(self.repeat) + ", negated" * (self.sign < 0)


@dataclass(frozen=True)
class Tap(Observer):
    """An observer who takes only the `wanted` rows of what it sees, which spares copying the others."""

    wanted: Callable[[Messages], Any] = lambda messages: True

    def sees(self, messages: Messages) -> np.ndarray:
        return super().sees(messages) & self.wanted(messages)


class Router:
    """The instances of a match's attacks, one for each observer and source, made as messages arrive.

    Args:
        match: The attacks.
        dataset: Its public rows show the sign of an update that declares none.
        view_for: What each attack knows. An attack hears only as many federations as its view has.
        splits_repeats: Whether a message that is sent again within a round counts as another source.
    """

    def __init__(
        self, match: Match, dataset: Dataset, view_for: Callable[[type[Attack]], View], splits_repeats: bool = False
    ) -> None:
        self.findings = Findings()
        self._match, self._dataset, self._splits_repeats = match, dataset, splits_repeats
        self._views = {kind: view_for(kind) for kind in match.attacks}
        self._instances: dict[tuple[type[Attack], ObserverName], dict[Source, Attack | None]] = {}
        self._signs: dict[str, tuple[int, ...]] = {}
        self._sent: Counter[object] = Counter()
        for observer in ("final-model", "server", "participant"):
            for kind in (kind for kind in match.attacks if observer in kind.observers):
                self._instances[kind, observer] = {} if kind.reads else {Source(): self._made(kind, observer)}

    @property
    def subscriptions(self) -> list[Subscription]:
        """For a game that passes on all that its observers see."""
        observers = dict.fromkeys(observer for kind, observer in self._instances if kind.reads)
        return [(Tap(own, wanted=partial(self._wants, own)), partial(self.hear, own)) for own in observers]

    def hear(self, observer: ObserverName, messages: Messages) -> None:
        """Hand on messages that no one else holds."""
        payload, view = messages.payload, next(iter(self._views.values()))
        source = Source(messages.name, type(payload).__name__, bool(messages.senders[0] == SERVER))
        if self._splits_repeats:
            key = observer, source, messages.round, messages.federations[0], messages.senders[0]
            source = source._replace(repeat=min(self._sent[key], _MOST_REPEATS))
            self._sent[key] += 1
        for tensor in payload.sent:
            tensor.nan_to_num_(0, 0, 0)
        payload = payload if _fits(payload, view) else Opaque(payload.values)
        if not (readers := self._readers(observer, payload)):
            return
        for sign, signed in self._signed(messages, payload):
            heard = Heard(messages.round, messages.federations, messages.senders, signed)
            for kind in readers:
                self._deliver(kind, observer, source._replace(sign=sign), heard)

    def listeners(self) -> Iterator[tuple[type[Attack], ObserverName, list[Source]]]:
        """Each attack and observer, with the sources that it heard."""
        for (kind, observer), instances in self._instances.items():
            yield kind, observer, [source for source, attack in instances.items() if attack is not None]

    def finish(self, kind: type[Attack], observer: ObserverName, source: Source) -> Any:
        """That instance's guess, or None if it does not apply."""
        attack = self._instances[kind, observer].get(source)
        guess = None if attack is None else self._guarded(kind, observer, attack.finish, _DECLINED)
        if attack is not None and guess is None:
            raise AttackError(f"{kind.name}'s finish returned nothing. Return a guess, or raise NotApplicableError")
        if guess is None or guess is _DECLINED:
            return None
        if not source.from_server and observer != "final-model":
            self.findings.read.add((source.name, source.type))
        return guess

    def _wants(self, observer: ObserverName, messages: Messages) -> bool:
        """The server learns nothing from what it sends itself."""
        if observer == "server" and len(messages.senders) and messages.senders[0] == SERVER:
            return False
        return bool(self._readers(observer, messages.payload) or self._readers(observer, Opaque(Tensor())))

    def _readers(self, observer: ObserverName, payload: Payload) -> list[type[Attack]]:
        """Types match by name, since a user's file that another imports defines its payloads a second time."""
        offered = {kind.__name__ for kind in type(payload).__mro__}
        if isinstance(payload, Descent) and payload.base is None:
            offered.remove(Descent.__name__)
        kinds = (kind for kind, own in self._instances if own == observer)
        return [kind for kind in kinds if any(read.__name__ in offered for read in kind.reads)]

    def _signed(self, messages: Messages, payload: Payload) -> list[tuple[int, Payload]]:
        if not isinstance(payload, UnsignedUpdate):
            return [(1, payload)]
        if messages.senders[0] != SERVER and messages.name not in self._signs:
            self._signs[messages.name] = signs_of(self._match.cell, self._dataset, messages.name, messages.round + 1)
        signs = (1, -1) if messages.senders[0] == SERVER else self._signs[messages.name]
        return [(sign if len(signs) > 1 else 1, payload.signed(sign)) for sign in signs]

    def _deliver(self, kind: type[Attack], observer: ObserverName, source: Source, heard: Heard) -> None:
        instances, own = self._instances[kind, observer], heard.federations < self._views[kind].federations
        if own.any() and source not in instances:
            instances[source] = self._made(kind, observer)
        if own.any() and (attack := instances[source]) is not None:
            heard = heard if own.all() else heard.where(own)
            if not kind.__module__.startswith("privfed."):  # it may change its tensors, and others read them too
                heard = Heard(heard.round, +heard.federations, +heard.senders, heard.payload.mapped(Tensor.clone))
            if self._guarded(kind, observer, partial(attack.observe, heard), _DECLINED) is _DECLINED:
                instances[source] = None

    def _made(self, kind: type[Attack], observer: ObserverName) -> Attack | None:
        return self._guarded(kind, observer, partial(kind, self._views[kind], self._match.attacks[kind]), None)

    def _guarded(self, kind: type[Attack], observer: ObserverName, call: Callable[[], Any], if_declined: object) -> Any:
        """Call an attack's own code. If that declines, keep its reason, and if it fails, say where."""
        try:
            return call()
        except (NotApplicableError, InputError) as reason:  # a task without classes raises the second
            self.findings.reasons.setdefault((kind.name, observer), _as_sentence(reason))
            return if_declined
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename == inspect.getfile(kind.finish)] or frames
            place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}"
            raise AttackError(f"{kind.name} raised {type(error).__name__} at {place}: {error}") from error


def _as_sentence(reason: Exception) -> str:
    return f"{str(reason).capitalize()}." if isinstance(reason, NeedsClassesError) else str(reason)


def _fits(payload: Payload, view: View) -> bool:
    """Whether it has the shape that its type promises for this model and data. If not, attacks get it as `Opaque`."""
    shape, outputs = payload.values.shape[1:], (view.facts.task.output_size,)
    if isinstance(payload, payloads.Update | payloads.Gradient | payloads.ModelWeights):
        return shape == (view.network.size,)
    if isinstance(payload, payloads.RecordSet):
        return shape[1:] == view.facts.input_shape
    if isinstance(payload, payloads.Logits):
        return shape[1:] == outputs
    if isinstance(payload, payloads.ClassCounts):
        return shape == outputs
    return len(shape) == 2 or not isinstance(payload, payloads.ByClass)
