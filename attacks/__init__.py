"""Attacks as functions of tensors, scores and callables. They know nothing of how a model was trained."""

from attacks import inversion, membership

__all__ = ["inversion", "membership"]
