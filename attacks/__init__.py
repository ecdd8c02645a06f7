"""Attacks and audits as functions of tensors, scores and callables. They know nothing of how a model was trained."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from attacks import audit, inference, inversion, membership

__all__ = ["audit", "inference", "inversion", "membership"]


def __getattr__(name: str) -> Any:
    """Imported on first use, so that audits of scores and claims load no torch."""
    if name in __all__:
        return import_module(f"attacks.{name}")
    raise AttributeError(f"module 'attacks' has no attribute {name!r}")
