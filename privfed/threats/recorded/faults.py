"""Faults of a user's model during the attacks, reported as the model's."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn

from privfed.errors import ModelError
from privfed.models.faults import blamed_on_model, first_fault, users_line

ROWS_AT_ONCE = 256


@contextmanager
def users_faults() -> Iterator[None]:
    """Blame the model for whatever arose in its code: its hooks, its `train` and its own backward passes too."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if not users_line(error):
            raise
        with blamed_on_model():
            raise


def check_outputs(module: nn.Module, x: Tensor) -> None:
    """Refuse candidates on which the model gives NaN, since their scores would look like chance."""
    for part in x.split(ROWS_AT_ONCE):
        if fault := first_fault(module, part):
            raise ModelError(f"model: on the candidates it gives {fault}. Give them as the client's model took them")
