"""The released name of `accounting.mechanisms.clipping`."""

from accounting.mechanisms.clipping import *  # noqa: F403
