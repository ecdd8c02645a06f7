"""The flags on trust that `privfed run`, `train` and `audit` share."""

from typing import Annotated

from typer import Option

Colluders = Annotated[
    int | None, Option(help="With --trust aggregation: how many of a round's clients may collude; by default 1.")
]
Dropouts = Annotated[int | None, Option(help="With --trust aggregation: how many of them may drop out; by default 0.")]
CorrelatedNoise = Annotated[
    bool | None,
    Option("--correlated-noise", help="At client level: fixed turns and correlated noise, with no secret sampling."),
]
Integers = Annotated[
    bool | None,
    Option("--integers", help="With --trust aggregation at client level: sum rounded updates with Skellam noise."),
]
Bits = Annotated[int | None, Option(help="With --integers: the width of each value; by default 16.")]
