"""`privfed epsilon` and `privfed calibrate`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from privfed.cli.output import AsJson, print_json, print_table, say
from privfed.errors import InputError

if TYPE_CHECKING:
    from accounting import Risk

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
    """Compute ε, and the risk that it leaves, for Gaussian noise on Poisson samples."""
    if as_json:
        print_json(_figures(sample_rate, noise_multiplier, steps, delta))
    else:
        _print_price(sample_rate, noise_multiplier, steps, delta)


def calibrate(
    sample_rate: SampleRate,
    steps: Steps,
    epsilon: Annotated[float | None, typer.Option(help="The target ε, by RDP.")] = None,
    delta: Delta = 1e-5,
    as_json: AsJson = False,
    caught: Annotated[
        float | None, typer.Option(help="Or a target risk: the largest share of members that an attack may find.")
    ] = None,
    false_alarms: Annotated[
        float | None, typer.Option(help="With --caught: the share of outsiders that it wrongly names; by default 0.01.")
    ] = None,
) -> None:
    """Find the least noise multiplier that stays within a target ε, or a target risk."""
    import accounting

    if epsilon is not None and caught is None and false_alarms is None:
        noise_multiplier = accounting.calibrate(sample_rate, steps, epsilon, delta)
    elif caught is not None and epsilon is None:
        plan = accounting.Plan.repeated("step", sample_rate=sample_rate, steps=steps)
        plan = accounting.calibrate_to_risk(plan, caught, 0.01 if false_alarms is None else false_alarms)
        noise_multiplier = plan.stages[0].noise_multiplier if plan.events else 0.0
    else:
        raise InputError("give one target: --epsilon, or --caught with its --false-alarms")
    if as_json:
        figures = {} if caught is None else _figures(sample_rate, noise_multiplier, steps, delta)
        print_json({"noise_multiplier": noise_multiplier, **figures})
        return
    _print_price(sample_rate, noise_multiplier, steps, delta)
    if false_alarms not in (None, 0.01):
        say(f"As asked, one who wrongly names a share of {false_alarms:g} of outsiders finds at most {caught:g}.")


def _risk(sample_rate: float, noise_multiplier: float, steps: int) -> "Risk":
    from accounting import Event, Risk

    return Risk.of_events([Event(sample_rate, noise_multiplier, steps)], unit="unit")


def _figures(sample_rate: float, noise_multiplier: float, steps: int, delta: float) -> dict[str, Any]:
    import accounting

    price = accounting.epsilon(sample_rate, noise_multiplier, steps, delta)
    risk = _risk(sample_rate, noise_multiplier, steps)
    shown = {"caught_at_1_percent": risk.caught_at_1_percent, "advantage": risk.advantage, "auc": risk.auc}
    return {**price._asdict(), "risk": shown}


def _print_price(sample_rate: float, noise_multiplier: float, steps: int, delta: float) -> None:
    import accounting
    from accounting.guarantee import format_epsilon
    from accounting.pricing.pld import LIMITS
    from reports.audit_wording import risk_rows
    from reports.audits import RiskBound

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
    risk = RiskBound(**_risk(sample_rate, noise_multiplier, steps).as_dict())
    say(f"\n{risk.statement} Whoever samples and adds the noise is trusted.")
    print_table(("any attack", "at most"), risk_rows(risk))
