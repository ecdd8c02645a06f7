"""What the program's own accountants are told, and the ε that they give."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .hooks import AfterImport, around
from .places import caller, is_called_by_user, place
from .session import Session
from .watching import releases


class Accountants:
    """The watch on a program's own privacy accountants, those of Opacus and of dp-accounting."""

    def __init__(self, session: Session, imports: AfterImport) -> None:
        self._session = session
        self._known: list[Any] = []
        self._deltas: dict[int, float] = {}
        self._last_asked: dict[int, int | None] = {}
        self._is_asking = self._has_ended = False
        imports.of("opacus", self._watch_opacus)
        imports.of("dp_accounting", self._watch_googles)

    def ask_at_the_end(self, delta: float) -> None:
        """A program may never ask, or last have asked some steps before its end."""
        self._has_ended = True
        for number, accountant in enumerate(self._known):
            if getattr(accountant, "history", None) and self._last_asked.get(number) != _steps(accountant):
                with suppress(Exception):
                    accountant.get_epsilon(delta=self._deltas.get(number, delta))

    def _watch_opacus(self, opacus: Any) -> None:
        if not hasattr(opacus, "accountants"):
            return
        for kind in opacus.accountants.IAccountant.__subclasses__():
            around(kind, "step", self._stepped)
            around(kind, "get_epsilon", self._asked)
        around(opacus.PrivacyEngine, "make_private_with_epsilon", self._targeted)
        around(opacus.accountants.analysis.rdp, "get_privacy_spent", self._computed)

    def _watch_googles(self, library: Any) -> None:
        for kind in (library.rdp.RdpAccountant, library.pld.PLDAccountant):
            around(kind, "get_epsilon", self._asked)

    def _number(self, accountant: Any) -> int:
        if not any(known is accountant for known in self._known):
            self._known.append(accountant)
            self._session.enter("accountant", node=self._session.node, place=place())
        return next(number for number, known in enumerate(self._known) if known is accountant)

    def _stepped(self, original: Callable[..., Any], accountant: Any, **told: float) -> Any:
        number = self._number(accountant)
        if self._session.step:
            self._session.step.counted.append((number, float(told["noise_multiplier"]), float(told["sample_rate"])))
        return original(accountant, **told)

    def _asked(self, original: Callable[..., float], accountant: Any, *arguments: Any, **options: Any) -> float:
        """Calibration asks accountants too, and one accountant may ask another."""
        asker = caller().f_code.co_filename.replace("\\", "/")
        if self._is_asking or "opacus/accountants/" in asker or "dp_accounting/" in asker:
            return original(accountant, *arguments, **options)
        session, number, steps = self._session, self._number(accountant), _steps(accountant)
        delta = self._deltas[number] = float(
            arguments[0] if arguments else options.get("delta") or options["target_delta"]
        )
        history = [[float(part) for part in entry] for entry in getattr(accountant, "history", [])]
        recorded, self._is_asking = session.counterpart("said"), True
        try:
            with releases.unwatched():
                is_known = recorded and history and recorded["history"] == history
                epsilon = recorded["epsilon"] if recorded and is_known else original(accountant, *arguments, **options)
        finally:
            self._is_asking = False
        self._last_asked[number] = steps
        self._say(float(epsilon), delta, number, history)
        return epsilon

    def _computed(self, original: Callable[..., Any], **options: Any) -> Any:
        result = original(**options)
        if is_called_by_user():
            self._say(float(result[0]), float(options["delta"]), None, [])
        return result

    def _targeted(self, original: Callable[..., Any], engine: Any, **options: Any) -> Any:
        number = self._number(engine.accountant)
        self._deltas[number] = delta = float(options["target_delta"])
        target = {"epsilon": float(options["target_epsilon"]), "delta": delta}
        self._session.enter("target", accountant=number, place=place(), **target)
        with releases.unwatched():
            return original(engine, **options)

    def _say(self, epsilon: float, delta: float, accountant: int | None, history: list[list[float]]) -> None:
        where = {"node": self._session.node, "place": place(), "is_ours": self._has_ended}
        self._session.enter("said", epsilon=epsilon, delta=delta, accountant=accountant, history=history, **where)


def _steps(accountant: Any) -> int | None:
    return sum(entry[2] for entry in accountant.history) if hasattr(accountant, "history") else None
