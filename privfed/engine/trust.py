"""Whom a guarantee trusts: the kind of privacy for each choice, and the guarantee that its plans give."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from accounting import Guarantee, Plan
from accounting.guarantee import Covered
from accounting.pricing.accountant import headline_epsilon
from accounting.shares import Share
from privfed.engine.integer_sums import IntegerPrivacy
from privfed.engine.pooled_noise import ServerRecordPrivacy, SharedRecordPrivacy
from privfed.engine.privacy import PRIVACY, Level, Privacy, Trust
from privfed.engine.public_turns import CorrelatedPrivacy, LocalPrivacy, SharedClientPrivacy


def privacy_for(
    level: Level,
    trust: Trust | None = None,
    colluders: int = 1,
    dropouts: int = 0,
    correlates_noise: bool = False,
    bits: int | None = None,
) -> Privacy:
    """The kind of privacy at a level, with its usual trust unless another is given.

    Colluders and dropouts concern a secure sum, and correlated noise a trusted server at client level. With `bits`,
    a secure sum at client level is one of integers.
    """
    match level, trust or PRIVACY[level].trust:
        case "record", "aggregation":
            return SharedRecordPrivacy(colluders, dropouts)
        case "record", "server":
            return ServerRecordPrivacy()
        case "client", "nobody":
            return LocalPrivacy()
        case "client", "aggregation" if bits is not None:
            return IntegerPrivacy(colluders, dropouts, bits)
        case "client", "aggregation":
            return SharedClientPrivacy(colluders, dropouts)
        case "client", "server" if correlates_noise:
            return CorrelatedPrivacy()
    return PRIVACY[level]


def guarantee_of(
    privacy: Privacy, plans: Sequence[Plan], delta: float, covers: Iterable[Covered], trusted: Iterable[str]
) -> Guarantee:
    """Of calibrated plans. `trusted` are the method's own words, which hold under the usual trust."""
    assert privacy.unit is not None
    trusted = trusted if privacy.is_usual else privacy.trusted
    guarantee = Guarantee.of_plans(plans, unit=privacy.unit, delta=delta, covers=covers, trusted=trusted)
    guarantee = replace(guarantee, neighbours=privacy.neighbours)
    if privacy.trust != "aggregation":
        return guarantee
    shares = [stage.process for stage in plans[0].stages if isinstance(stage.process, Share)]
    fewest, most = min(shares, key=lambda share: share.clients), max(share.clients for share in shares)
    honest = f"{fewest.honest:,} client(s) in each sum"
    collusion = [(count, _against(count, plans[0], delta)) for count in sorted({0, 1, fewest.colluders, most - 1})]
    return replace(guarantee, trusted=("secure sum", "list of clients", honest), collusion=tuple(collusion))


def _against(colluders: int, plan: Plan, delta: float) -> float:
    """ε against the server and so many clients, who subtract their own shares."""
    events = []
    for stage in plan.stages:
        # Not a plan with less noise, which would round its integers on another scale.
        event = stage.event(stage.samples)
        left = stage.process.left_by(colluders) if isinstance(stage.process, Share) else 1
        events.append(replace(event, noise_multiplier=left * event.noise_multiplier))
    return headline_epsilon(events, delta)
