"""The audit of a table of membership scores, from an attack that someone else ran."""

from pathlib import Path

from accounting.pricing.training import Training
from attacks.audit import Check, check_scores
from privfed.auditing.claims import Claim


def check_scores_file(claim: Claim) -> Check:
    """The check of a claim's ε against the lower bound that its file of membership scores gives."""
    from privfed.data.scores_file import read_scores  # pyarrow is slow to import

    table = read_scores(Path(claim.scores or "").expanduser(), claim.encoding, claim.sheet)
    training = claim.training() if claim.given else None
    return check_scores(
        table.scores,
        table.members,
        claim.claimed_epsilon,
        claim.delta,
        mechanism=[training.event] if training and _has_poissons_curve(training) else [],
        seed=claim.seed,
        ids=table.ids,
        average=table.can_average,
    )


def _has_poissons_curve(training: Training) -> bool:
    return training.sampler == "poisson" and training.neighbours != "replace-one" and training.rows_per_person == 1
