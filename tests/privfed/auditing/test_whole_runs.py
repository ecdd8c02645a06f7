"""Claims by ρ, by a strategy or with truncated batches, and the published ones."""

import json
from pathlib import Path

import pytest

import privfed
from privfed import Claim, InputError
from reports.audit_wording import headline

ROOT = Path(__file__).parents[3]
PUBLISHED = {
    "gboard-tree": ("rdp", 8.899, "not refuted"),
    "gboard-banded-spanish": ("gaussian", 3.424, "not refuted"),
    "gboard-banded-portuguese": ("gaussian", 0.994, "not refuted"),
    "abadi": ("classic", 1.259, "not refuted"),
    "tensorflow-privacy": ("classic", 3.008, "not refuted"),
    "tramer-boneh": ("classic", 3.002, "not refuted"),
    "de-cifar10": ("rdp", 0.988, "not refuted"),
    "de-imagenet": ("rdp", 8.000, "not refuted"),
    "us-census": ("rdp", 17.158, "inconclusive"),
}
TURNS = {"noise_multiplier": 7, "steps": 200, "turns": 10, "separation": 20, "epsilon": 3}
CAPPED = {"sampler": "truncated-poisson", "sample_rate": 0.1, "noise_multiplier": 2, "steps": 50, "epsilon": 2}


def published(name, **fields):
    return privfed.audit(Claim.from_file(ROOT / f"examples/audits/published/{name}.toml", **fields))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_epsilon_is_reproduced_as_the_manual_says(name):
    conversion, figure, verdict = PUBLISHED[name]
    audit = published(name)
    evidence = audit.checks[0].evidence
    assert (audit.verdict, evidence["reproduced_by"]) == (verdict, conversion)
    assert evidence["conversions"][conversion] == pytest.approx(figure, abs=0.001)
    page = (ROOT / "docs/published-claims.md").read_text(encoding="utf-8")
    (row,) = (line for line in page.splitlines() if f"/{name}.toml) |" in line)
    assert f"**{figure:.3f}**" in row
    assert all(f"{value:.3f}" in row for value in evidence["conversions"].values())
    assert row.endswith(f"| {verdict} |")


def test_a_shuffling_loader_refutes_the_claim_that_poisson_sampling_gives():
    audit = published("tensorflow-privacy", sampler="shuffle", neighbours="zero-out")
    assert audit.verdict == "refuted"
    assert audit.figure("least_epsilon") > 10
    assert "not the stated case" in audit.checks[0].summary


def test_a_strategy_refutes_a_low_epsilon_or_rho():
    assert published("gboard-tree").figure("sensitivity_squared") == 79
    for change in ({"epsilon": 8.5}, {"separation": 100}, {"turns": 7}, {"neighbours": "replace-one"}):
        assert published("gboard-tree", **change).verdict == "refuted"
    assert headline(published("gboard-tree", rho=0.8)) == "The true ρ is above the claimed one."
    bare = published("gboard-tree", noise_multiplier=0)
    assert (bare.verdict, bare.risk.caught_at_1_percent) == ("refuted", 1)


def test_a_bare_rho_never_refutes_and_gets_the_gaussian_curve_only_if_that_is_stated():
    assert privfed.audit(rho=2, epsilon=0.1).verdict == "inconclusive"
    assert privfed.audit(rho=0, epsilon=0).verdict == "not refuted"
    general, gaussian = (privfed.audit(rho=0.5, epsilon=4.4, **noise) for noise in ({}, {"noise": "gaussian"}))
    assert (general.verdict, gaussian.verdict) == ("inconclusive", "not refuted")
    assert "--noise gaussian" in general.checks[0].doubts[-1]
    assert general.risk.auc > gaussian.risk.auc == pytest.approx(0.76025, abs=1e-4)


@pytest.mark.parametrize(
    ("flags", "squared"),
    [(("blt", "--decays", "0.9", "--weights", "0.5"), 27.71709), (("banded", "--coefficients", "1,-0.5"), 12.5)],
)
def test_strategies_are_stated_by_flags(cli, flags, squared):
    shared = [word for key, value in TURNS.items() for word in (f"--{key.replace('_', '-')}", value)]
    evidence = json.loads(cli("audit", *shared, "--strategy", *flags, "--json")[1])["checks"][0]["evidence"]
    assert (evidence["sensitivity_squared"], evidence["rho"]) == pytest.approx((squared, squared / 98))


def test_a_tight_cap_leaves_poissons_epsilon_unsupported():
    verdicts = [privfed.audit(**CAPPED, records=1000, max_batch=cap).verdict for cap in (100, 160)]
    assert verdicts == ["inconclusive", "not refuted"]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (TURNS, "strategy"),
        ({"strategy": "tree", "epsilon": 1}, "(?s)noise_multiplier.*turns.*separation.*steps"),
        ({**TURNS, "strategy": "blt"}, "decays"),
        ({**TURNS, "strategy": "blt", "decays": "0.9", "weights": "half"}, "weights: give numbers"),
        ({**TURNS, "strategy": "blt", "decays": (2,), "weights": (0.5,)}, "decays: must be"),
        ({**TURNS, "strategy": "banded", "bands": 21}, "above the separation"),
        ({**TURNS, "strategy": "tree", "sample_rate": 0.1}, "sample_rate: not used"),
        ({**TURNS, "strategy": "tree", "steps": 10**9}, "steps: must be at most"),
        ({"rho": 1, "epsilon": 1, "rows_per_person": 2}, "rows_per_person: not used"),
        ({"rho": 1, "epsilon": 1, "scores": "scores.csv"}, "rho: not used"),
        (CAPPED, "(?s)max_batch.*records"),
        ({**CAPPED, "sampler": "poisson", "max_batch": 5}, "needs the sampler truncated-poisson"),
        ({**CAPPED, "max_batch": 5, "records": 50, "noise": "laplace"}, "only for Gaussian"),
    ],
)
def test_a_claim_that_cannot_be_priced_says_why(fields, words):
    with pytest.raises(InputError, match=words):
        Claim(**fields)
