"""Secure sums, a trusted server, local DP and correlated noise."""

import math
from pathlib import Path

import pytest
import torch

import accounting
import privfed
from accounting import OutsidePlanError
from accounting.pricing.gaussian import gaussian_mu
from privfed import InputError, Study
from privfed.auditing.replay.checks import brief_audit
from privfed.engine.channel import Observer
from privfed.engine.holdings import Holding
from privfed.engine.simulation import run_stack
from privfed.experiment.cells import records_of
from privfed.experiment.guarantees import planned_releases
from privfed.experiment.planning import load_dataset, plan_cells
from reports.summary import sections
from tests.privfed.stand_in import standing_in

OWN = Path(__file__).with_name("trusting.py")
BRIEF = {"rounds": 2}
CORRELATED = {"privacy": "client", "correlated_noise": True, "settings": {"rounds": 12, "participation": 0.25}}
FORMS = {
    "record-aggregation": {"privacy": "record", "trust": "aggregation"},
    "record-server": {"privacy": "record", "trust": "server"},
    "client-aggregation": {"privacy": "client", "trust": "aggregation"},
    "client-nobody": {"privacy": "client", "trust": "nobody"},
    "client-correlated": CORRELATED,
}


@pytest.fixture(scope="module")
def dataset():
    return load_dataset(Study(private_rows=160))


def planned(dataset, method="fedavg", **fields):
    method = method if method.islower() else f"{OWN}:{method}"
    study = Study(methods=method, repeats=1, **{"clients": 8, "epsilons": 3, "settings": BRIEF, **fields})
    return plan_cells(study, dataset, references=False)[0]


def trained(cell, dataset, run=0):
    """The change of the weights, and the clients' messages."""
    heard, recipe = [], cell.recipe()
    holding = Holding(dataset.splits.private, cell.partition.owners, cell.secrets(run))
    (outcome,) = run_stack(recipe, records_of(dataset), [holding], [(Observer("server"), heard.append)])
    return outcome.weights[0] - recipe.network.initial_weights, [m for m in heard if m.senders[0] >= 0]


def multiplier(cell):
    return cell.plans[0].stages[0].noise_multiplier


@pytest.mark.parametrize(
    ("fields", "in_the_sum", "in_a_message"),
    [
        ({"privacy": "record", "trust": "nobody"}, math.sqrt(8), 1),
        ({"privacy": "record", "trust": "aggregation", "colluders": 3, "dropouts": 1}, math.sqrt(2), 0.5),
        ({"privacy": "record", "trust": "server"}, 1, 0),
        ({"privacy": "client", "trust": "aggregation", "colluders": 3, "dropouts": 1}, math.sqrt(2), 0.5),
        ({"privacy": "client", "trust": "nobody"}, math.sqrt(8), 1),
    ],
)
def test_the_noise_in_the_sum_and_in_a_message_is_as_stated(dataset, fields, in_the_sum, in_a_message):
    settings = {"rounds": 1, "local_steps": 1, "sample_rate": 1.0, "server_learning_rate": 1.0, "learning_rate": 1.0}
    cell = planned(dataset, **fields, settings=settings)
    (one, (sent,)), (other, (again,)) = (trained(cell, dataset, run) for run in (0, 1))
    unit = math.sqrt(2) * multiplier(cell) * cell.settings["clip"] / (20 if fields["privacy"] == "record" else 1)
    assert 8 * (one - other).std() / unit == pytest.approx(in_the_sum, rel=0.04)
    assert (sent.payload.delta - again.payload.delta).std() / unit == pytest.approx(in_a_message, abs=0.02)


def test_a_secure_sum_of_steps_is_priced_as_central_dp_sgd_and_against_each_number_of_colluders(dataset):
    cell = planned(dataset, **FORMS["record-aggregation"], colluders=3, settings={"rounds": 80, "sample_rate": 0.25})
    assert multiplier(cell) == pytest.approx(3.5546, abs=0.002)
    left = {0: math.sqrt(8 / 5), 1: math.sqrt(7 / 5), 3: 1, 7: math.sqrt(1 / 5)}
    expected = {count: accounting.epsilon(0.25, share * multiplier(cell), 80).rdp for count, share in left.items()}
    assert dict(cell.guarantee.collusion) == pytest.approx(expected)
    assert "5 client(s) in each sum" in cell.statement
    assert not cell.covers("server")


@pytest.mark.parametrize(
    ("trust", "sensitivity", "neighbours"), [("aggregation", 1, "zero-out"), ("nobody", 2, "replace-one")]
)
def test_public_turns_are_each_priced_in_full(dataset, trust, sensitivity, neighbours):
    cell = planned(dataset, privacy="client", trust=trust, settings={"rounds": 10, "participation": 0.25})
    assert cell.guarantee.neighbours == neighbours
    assert gaussian_mu(cell.guarantee.epsilon_pld, 1e-5) == pytest.approx(sensitivity * 3**0.5 / multiplier(cell), 1e-3)
    assert [m.senders.tolist() for m in trained(cell, dataset)[1]] == [[n % 4, n % 4 + 4] for n in range(10)]
    assert planned_releases(cell)[0].separation == 4
    assert cell.covers("server") == (trust == "nobody")


@pytest.mark.parametrize("level", ["record", "client"])
def test_a_sum_with_too_few_survivors_is_abandoned_unopened(dataset, level):
    enough, too_few = (planned(dataset, "LosesTwo", privacy=level, trust="aggregation", dropouts=n) for n in (2, 1))
    change, messages = trained(enough, dataset)
    assert change.any()
    assert [len(m.senders) for m in messages] == [6, 6]
    change, messages = trained(too_few, dataset)
    assert not change.any()
    assert not messages


@pytest.mark.parametrize(
    ("method", "form", "words"),
    [
        ("StepsTwice", "record-aggregation", "summed before the next"),
        ("SendsSigns", "record-aggregation", "untouched"),
        ("ChangesItsStepInPlace", "record-server", "untouched"),
        ("AlsoUploads", "record-aggregation", "untouched"),
        ("AlsoUploads", "client-nobody", "sends nothing but"),
    ],
)
def test_the_engine_refuses_what_the_sum_would_not_cover(dataset, method, form, words):
    with pytest.raises(OutsidePlanError, match=words):
        trained(planned(dataset, method, **FORMS[form]), dataset)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"trust": "aggregation", "colluders": 5, "dropouts": 3}, r"colluders \(5\) and dropouts \(3\)"),
        ({"trust": "server", "settings": {"local_steps": 2}}, "local_steps must be 1"),
        ({"trust": "server", "clients": 7, "settings": {"batch_size": 8}}, "batch_size"),
        ({"colluders": 2}, "trust 'aggregation'"),
        ({"correlated_noise": True}, "privacy 'client'"),
    ],
)
def test_impossible_settings_are_refused_by_name(dataset, fields, words):
    with pytest.raises(InputError, match=words):
        planned(dataset, privacy="record", **fields)


@pytest.mark.parametrize(
    ("method", "form"),
    [("scaffold", "record-aggregation"), ("crfed", "record-server"), ("fedlap", "client-nobody")],
)
def test_a_method_whose_messages_are_not_summed_says_why(dataset, method, form):
    assert f"does not run with trust '{FORMS[form]['trust']}'" in planned(dataset, method, **FORMS[form]).unsupported


def refuting(cell, dataset):
    verdicts = {check.name: check.verdict for check in brief_audit(cell, dataset).checks}
    assert "inconclusive" not in verdicts.values()
    return [name for name, verdict in verdicts.items() if verdict == "refuted"]


@pytest.mark.parametrize(
    ("method", "form"),
    [
        *(("fedavg", form) for form in FORMS),
        pytest.param("fedprox", "record-aggregation", marks=pytest.mark.sweep),
        *(
            pytest.param(method, form, marks=pytest.mark.sweep)
            for method in ("scaffold", "desa", "crfed", "fedl2g", "fedproto")
            for form in FORMS
            if form.startswith("client")
        ),
    ],
)
def test_every_form_passes_its_own_audit(dataset, method, form):
    assert refuting(planned(dataset, method, **FORMS[form]), dataset) == []


@pytest.mark.parametrize(
    ("method", "fields", "check"),
    [
        ("StepsFromItsOwnWeights", FORMS["record-aggregation"], "sensitivity"),
        ("EqualShares", FORMS["record-aggregation"], "noise and sampling"),
        ("EqualShares", FORMS["client-aggregation"], "noise and sampling"),
        ("IgnoresColluders", FORMS["record-aggregation"], "noise and sampling"),
        *((fault, CORRELATED, "noise and sampling") for fault in ("Independent", "OtherFilter", "Resets")),
    ],
)
def test_a_planted_fault_is_refuted_by_its_check(dataset, method, fields, check):
    assert check in refuting(planned(dataset, method, **fields), dataset)


def test_local_weights_are_sound_where_each_client_adds_all_the_noise(dataset):
    assert refuting(planned(dataset, "StepsFromItsOwnWeights", privacy="record"), dataset) == []


def test_a_study_shows_the_three_side_by_side_and_sharing_the_noise_pays():
    fields = {"privacy": "record", "clients": 20, "epsilons": 1, "attacks": "none", "audit": False, "references": False}
    study = Study(methods="fedavg", model="linear", repeats=1, trust=["nobody", "aggregation", "server"], **fields)
    results = privfed.run(study, workers=1)
    names = [series.name for series in sections(results)[0].series]
    assert names == ["fedavg (no trust)", "fedavg (secure sum)", "fedavg (trusted server)"]
    alone, shared, central = results.to_frame().set_index("trust").accuracy[study.trust]
    assert alone + 0.1 < min(shared, central)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_on_a_device(dataset, form):
    cell = planned(dataset, **FORMS[form])
    with standing_in() as (device, _):
        there = trained(cell, dataset)[0].cpu()
    assert not device.strays
    assert torch.allclose(there, trained(cell, dataset)[0], atol=1e-4)
