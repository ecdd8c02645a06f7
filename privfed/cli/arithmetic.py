"""`privfed epsilon` and `privfed calibrate`."""

from typing import Annotated

import typer

from privfed.cli.output import AsJson, print_json, print_table, say

SampleRate = Annotated[float, typer.Option(help="The chance that a record, or a client, is in one step's sample.")]
Steps = Annotated[int, typer.Option(help="Noisy releases over all rounds.")]
Delta = Annotated[float, typer.Option(help="δ; keep it well below one over the number of records or clients.")]


def epsilon(
    sample_rate: SampleRate,
    noise_multiplier: Annotated[float, typer.Option(help="The noise's standard deviation over the clip norm.")],
    steps: Steps,
    delta: Delta = 1e-5,
    as_json: AsJson = False,
) -> None:
    """Compute ε for Gaussian noise on Poisson samples."""
    if as_json:
        import accounting

        print_json(accounting.epsilon(sample_rate, noise_multiplier, steps, delta)._asdict())
    else:
        _print_price(sample_rate, noise_multiplier, steps, delta)


def calibrate(
    sample_rate: SampleRate,
    steps: Steps,
    epsilon: Annotated[float, typer.Option(help="The target ε, by RDP.")],
    delta: Delta = 1e-5,
    as_json: AsJson = False,
) -> None:
    """Find the least noise multiplier that stays within a target ε."""
    import accounting

    noise_multiplier = accounting.calibrate(sample_rate, steps, epsilon, delta)
    if as_json:
        print_json({"noise_multiplier": noise_multiplier})
    else:
        _print_price(sample_rate, noise_multiplier, steps, delta)


def _print_price(sample_rate: float, noise_multiplier: float, steps: int, delta: float) -> None:
    import accounting
    from accounting.guarantee import format_epsilon
    from accounting.pricing.pld import LIMITS

    price = accounting.epsilon(sample_rate, noise_multiplier, steps, delta)
    pld = "not computed" if price.pld is None else format_epsilon(price.pld, 4)
    row = (noise_multiplier, format_epsilon(price.rdp, 4), pld, f"{delta:g}")
    print_table(("noise multiplier", "ε (RDP)", "ε (PLD)", "δ"), [row])
    say(
        f"For adding or removing one sampled unit, over {steps:,} noisy sums on secret Poisson samples at rate "
        f"{sample_rate:g}. It does not hold for shuffled or fixed-size batches, which `privfed audit --sampler` prices."
    )
    if price.pld is None:
        say(f"{LIMITS}.")
