"""The models that a method has trained."""

from dataclasses import dataclass

from torch import Tensor

from privfed.models.networks.network import Network


@dataclass(frozen=True)
class Models:
    """The trained models that a method's `run` returns.

    Args:
        weights: The server's, [federations, size], or with `personal` every client's, as `PerClient.values` has them.
        personal: Whether each client has a model of its own.
        networks: The clients' architectures, if they are not the study's. Client k has networks[k % len(networks)],
            and its weights are padded to the largest's.
    """

    weights: Tensor
    personal: bool = False
    networks: tuple[Network, ...] = ()
