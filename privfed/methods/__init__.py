"""Federated methods, each written against the mechanism and the channel."""

from privfed.engine.channel import Kind
from privfed.engine.cohort import LocalSGD
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.methods.base import Method, Settings
from privfed.methods.baselines.fedavg import FedAvg

__all__ = ["FedAvg", "Federation", "Kind", "LocalSGD", "Method", "Models", "Settings"]
