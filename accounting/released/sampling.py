"""The released name of `accounting.mechanisms.sampling`."""

from accounting.mechanisms.sampling import *  # noqa: F403
