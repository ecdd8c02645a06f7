"""Methods whose clients keep their own models, and exchange one vector for each class."""

from privfed.methods.guided.fedl2g import FedL2g
from privfed.methods.guided.prototypes import FedDistill, FedProto

__all__ = ["FedDistill", "FedL2g", "FedProto"]
