"""The released name of `accounting.mechanisms.stack`."""

from accounting.mechanisms.stack import *  # noqa: F403
