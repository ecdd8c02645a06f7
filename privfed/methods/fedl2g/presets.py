"""FedL2G's settings, and their defaults for each form."""

from typing import Literal

from privfed.engine.facts import PublicFacts
from privfed.methods.base import Count, Positive, Share, Values, Weight, Whole
from privfed.methods.parts.guided import GuidedSettings
from privfed.methods.parts.personal_training import plain_defaults, private_defaults


class FedL2gSettings(GuidedSettings):
    """FedL2G's settings."""

    form: Literal["feature", "logit"] = "feature"
    warmup_rounds: Whole = 0
    quiz_size: Count = 1
    server_rate: Weight = 0.0
    guide_clip: Positive = 1.0
    shrink: Share = 0.1


def plain(facts: PublicFacts, chosen: FedL2gSettings) -> Values:
    """For every form whose clients train without noise."""
    is_feature = chosen.form == "feature"
    small = {"server_rate": 100.0 if is_feature else 10.0, "guide_clip": 0.004 if is_feature else 0.017}
    return plain_defaults(facts, chosen) | _own(facts, chosen, small)


def record_level(facts: PublicFacts, chosen: FedL2gSettings) -> Values:
    """`guide_clip` then bounds one record's part, before it is scaled."""
    small = {"server_rate": 10.0 if chosen.form == "feature" else 1.0, "guide_clip": 1.0}
    return private_defaults(facts, chosen) | _own(facts, chosen, small)


def _own(facts: PublicFacts, chosen: FedL2gSettings, small: Values) -> Values:
    values = small | {"warmup_rounds": 2, "quiz_size": max(1, min(10, min(facts.sizes) // 5))}
    if chosen.preset == "paper":
        values |= {"warmup_rounds": 50, "quiz_size": 10, "server_rate": 100.0 if chosen.form == "feature" else 0.1}
    return values
