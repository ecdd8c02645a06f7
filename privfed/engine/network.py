"""The earlier name of `privfed.models.networks.network`."""

from privfed.models.networks.network import *  # noqa: F403
