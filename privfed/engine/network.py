"""The earlier home of these names."""

from privfed.models.networks.network import Network, Outputs
from privfed.tasks.classification import cross_entropy

__all__ = ["Network", "Outputs", "cross_entropy"]
