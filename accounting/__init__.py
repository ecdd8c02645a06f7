"""Differential-privacy mechanisms and their accounting. The ε arithmetic loads no torch."""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from accounting.calibration import calibrate, calibrate_for_person, calibrate_plan, calibrate_to_risk
from accounting.events import Event
from accounting.guarantee import Guarantee
from accounting.ledger import OutsidePlanError
from accounting.plan import Plan, Release, Stage
from accounting.pricing.accountant import Epsilon, compose, epsilon
from accounting.risk import Risk
from accounting.validation import InvalidValueError

if TYPE_CHECKING:
    from accounting.mechanisms.adaptive import AdaptiveClipping
    from accounting.mechanisms.mechanism import Mechanism
    from accounting.mechanisms.tape import ReplayError, Tape

__all__ = [
    "AdaptiveClipping",
    "Epsilon",
    "Event",
    "Guarantee",
    "InvalidValueError",
    "Mechanism",
    "OutsidePlanError",
    "Plan",
    "Release",
    "ReplayError",
    "Risk",
    "Stage",
    "Tape",
    "calibrate",
    "calibrate_for_person",
    "calibrate_plan",
    "calibrate_to_risk",
    "compose",
    "epsilon",
]

__path__.append(str(Path(__file__).with_name("released")))

_NEED_TORCH = {"AdaptiveClipping": "adaptive", "Mechanism": "mechanism", "ReplayError": "tape", "Tape": "tape"}


def __getattr__(name: str) -> Any:
    if name in _NEED_TORCH:
        return getattr(import_module(f"accounting.mechanisms.{_NEED_TORCH[name]}"), name)
    raise AttributeError(f"module 'accounting' has no attribute {name!r}")
