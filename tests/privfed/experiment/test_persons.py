from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import privfed
from accounting import Event, Risk
from privfed.auditing.replay.checks import BRIEF, check_method
from privfed.experiment.guarantees import stored_guarantee
from privfed.experiment.planning import load_dataset, plan_cells, replanned

GENERATOR = np.random.default_rng(3)
VISITS = pd.DataFrame(GENERATOR.normal(size=(240, 2)), columns=["a", "b"]).assign(
    y=lambda frame: frame.a > 0, who=np.arange(240) // 4, ward=np.arange(240) % 2
)
USUAL = {"data": VISITS, "person_column": "who", "methods": "fedavg", "model": "linear", "attacks": "none"}
USUAL |= {"privacy": "record", "epsilons": 4, "repeats": 1, "references": False, "settings": {"rounds": 3}}


def planned(**fields):
    study = privfed.Study(**{**USUAL, **fields})
    dataset = load_dataset(study)
    return study, dataset, plan_cells(study, dataset, references=False)[0]


@pytest.mark.parametrize(
    ("fields", "most_for_unit"), [({"clients": 1}, 1.3), ({"privacy": "client"}, 3), ({"client_column": "ward"}, 1)]
)
def test_noise_is_calibrated_to_a_person(fields, most_for_unit):
    study, _, cell = planned(epsilon_for="person", **fields)
    stored = stored_guarantee(cell)
    assert 3.7 < stored.person.epsilon <= 4 == cell.target_epsilon
    assert cell.claimed_epsilon == stored.epsilon < most_for_unit
    assert cell.facts.epsilon == pytest.approx(stored.epsilon, rel=0.05)
    assert stored.risk.caught_at_1_percent < stored.person.risk.caught_at_1_percent
    assert (stored.risk.unit, stored.person.risk.unit) == (cell.facts.level, "person")
    assert replanned(study, cell, {}).plans == cell.plans


def test_the_audit_judges_the_records_own_epsilon():
    _, dataset, cell = planned(epsilon_for="person", clients=1)
    assert not next(check_method(cell, dataset, BRIEF)).findings
    within_the_target = replace(cell, plans=tuple(plan.scaled(0.5) for plan in cell.plans))
    assert next(check_method(within_the_target, dataset, BRIEF)).findings


def test_results_say_whose_epsilon_it_is_and_what_risk_is_left():
    fields = {**USUAL, "privacy": ["none", "record"], "clients": 1, "attacks": "loss", "shadows": 0}
    plain, cell = privfed.run(privfed.Study(**fields, epsilon_for="person"), workers=1).cells
    assert (plain.epsilon_for, plain.guarantee.risk) == (None, None)
    assert (cell.epsilon_for, cell.target_epsilon) == ("person", 4)
    assert (cell.audit.claim["epsilon"], cell.audit.verdict) == (cell.guarantee.epsilon, "not refuted")
    (stage,) = cell.plan
    event = Event(sample_rate=stage.sample_rate, noise_multiplier=stage.noise_multiplier, steps=stage.steps)
    assert cell.guarantee.risk.auc == Risk.of_events([event]).auc < cell.attacks[0].auc_ceiling < 0.85
    assert cell.guarantee.person.risk.auc == Risk.of_events([event], units=4).auc


def test_a_claimed_risk_says_so():
    _, _, cell = planned(methods="desa", variants="published", clients=2, person_column=None, settings={})
    assert "only claimed" in stored_guarantee(cell).risk.statement


def test_a_persons_epsilon_needs_a_person_column():
    with pytest.raises(privfed.InputError, match="--person-column"):
        privfed.Study(epsilon_for="person")
