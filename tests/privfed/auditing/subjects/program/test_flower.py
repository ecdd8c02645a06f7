import pytest

import privfed
from tests.privfed.auditing.subjects.program.audits import HERE, assert_outcome, slow, supported

CLIENT_LEVEL = {"nodes": 5, "privacy": "client", "epsilon": supported(1, 4, 4, neighbours="replace-one")}


@pytest.mark.parametrize(
    ("config", "outcome", "words"),
    [
        ({}, "not refuted", "100 times its size"),
        slow({"fault": "large"}, "accounting", "measures 1.2 times"),
        slow({"fault": "loss"}, "flow", "What the server logs"),
        slow({"privacy": "none"}, "inconclusive", "No "),
    ],
)
def test_client_level_in_the_message_api(config, outcome, words):
    assert_outcome(privfed.audit(flower=HERE / "app", run_config=config, **CLIENT_LEVEL), outcome, words)


@pytest.mark.sweep
def test_a_local_metric_is_no_leak_and_sampled_clients_cost_less():
    claim = {"epsilon": supported(0.2, 4, 4, "fixed-size", "replace-one"), "nodes": 20, "privacy": "client"}
    config = {"fault": "loss", "train": {"fraction": 0.2}}
    assert_outcome(privfed.audit(flower=HERE / "app", run_config=config, local="loss", **claim), "not refuted")


@pytest.mark.parametrize(
    ("config", "outcome"),
    [({"clips": False}, "accounting"), slow({}, "not refuted"), slow({"secure": True}, "not refuted")],
)
def test_the_older_form_with_mods_and_secure_aggregation(config, outcome):
    assert_outcome(privfed.audit(flower=HERE / "old_app", run_config=config, **CLIENT_LEVEL), outcome, "4 noisy steps")


@pytest.mark.parametrize(
    ("steps", "fault", "outcome", "words"),
    [
        (10, "loss", "flow", "A client's train message (app.py, line"),
        slow(10, "", "accounting", "40 noisy steps were seen for one party"),
        slow(40, "", "inconclusive", "exact number of records"),
    ],
)
def test_record_level_counts_each_clients_steps_over_all_rounds(steps, fault, outcome, words):
    claim = {"nodes": 2, "privacy": "record", "epsilon": supported(0.2, 4, steps)}
    audit = privfed.audit(flower=HERE / "app", run_config={"privacy": "record", "fault": fault}, **claim)
    assert_outcome(audit, outcome, words)
