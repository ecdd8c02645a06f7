from dataclasses import replace
from pathlib import Path

import pytest

import privfed
from privfed.auditing.replay import checks, runs
from privfed.methods.registry import METHODS
from reports.audit_wording import headline

PLANTED = Path(__file__).parents[1] / "planted.py"


@pytest.fixture(autouse=True)
def fewer_canaries(monkeypatch):
    monkeypatch.setattr(checks, "FULL", checks.Effort(True, 10_000, 8))


@pytest.fixture
def few_replays(monkeypatch, fewer_canaries):
    monkeypatch.setattr(checks, "FULL", replace(checks.FULL, thorough=False))


@pytest.fixture(params=["few replays", pytest.param("all replays", marks=pytest.mark.sweep)])
def all_replays_in_sweep(request, monkeypatch, fewer_canaries):
    monkeypatch.setattr(checks, "FULL", replace(checks.FULL, thorough=request.param == "all replays"))


def audit(method, privacy="record", **fields):
    name = method if method in METHODS else f"{PLANTED}:{method}"
    small = {"model": "linear", "settings": {"rounds": 4}, "clients": 3 if privacy == "record" else 80, "epsilon": 3}
    result = privfed.audit(method=name, privacy=privacy, isolate=False, **{**small, **fields})
    return result, {check.name: check for check in result.checks}


@pytest.mark.parametrize("privacy", ["record", "client"])
@pytest.mark.parametrize("method", ["fedavg", "fedprox", "scaffold", "local", "pooled"])
@pytest.mark.usefixtures("all_replays_in_sweep")
def test_no_baseline_is_refuted(method, privacy):
    result, found = audit(method, privacy)
    assert list(found) == ["accounting", "flow", "sensitivity", "noise and sampling", "canaries"]
    assert result.verdict == "not refuted"
    releases_nothing = (method, privacy) == ("local", "client")
    assert (found["canaries"].verdict == "not run") == releases_nothing
    assert (result.risk.unit, result.risk.refuted) == (privacy, False)
    assert result.risk.caught_at_1_percent == pytest.approx(0.01 if releases_nothing else 0.045, abs=0.015)
    assert ("not run: sensitivity, noise and sampling, canaries" in headline(result)) == releases_nothing


@pytest.mark.parametrize("epsilon", [3, pytest.param(8, marks=pytest.mark.sweep)])
def test_the_curve_bound_comes_near_the_accountant(epsilon, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(checks, "FULL", replace(checks.FULL, thorough=False))
    result = privfed.audit(method="fedavg", privacy="record", epsilon=epsilon)
    assert result.verdict == "not refuted"
    assert 0.85 <= result.figure("curve_epsilon") / result.figure("supported_epsilon") < 1
    assert 0 < result.figure("lower_epsilon") < result.figure("curve_epsilon")


@pytest.mark.parametrize(
    ("method", "privacy", "fields"),
    [
        ("Sends", "record", {}),
        ("Releases", "record", {}),
        ("SendsPublicRandomness", "record", {}),
        ("SendsItsOwnRandomness", "record", {}),
        ("AugmentsFromTheGlobalGenerator", "record", {}),
        ("fedavg", "record", {"model": f"{PLANTED}:with_dropout"}),
        ("fedavg", "client", {"model": f"{PLANTED}:with_dropout", "clients": 8}),
        ("fedavg", "record", {"model": "convnet-small", "settings": {"rounds": 2}}),
        (
            "scaffold",
            "record",
            {"partition": "dirichlet", "settings": {"rounds": 5, "participation": 0.6, "batch_size": 9}},
        ),
        ("fedavg", "client", {"clients": 1}),
        ("fedavg", "record", {"clients": 1}),
    ],
)
@pytest.mark.usefixtures("all_replays_in_sweep")
def test_sound_oddities_are_not_refuted(method, privacy, fields):
    assert audit(method, privacy, **fields)[0].verdict == "not refuted"


@pytest.mark.parametrize(
    ("method", "privacy", "subject", "round_number"),
    [
        ("SendsItsSize", "record", "extra", 3),
        ("SendsWhetherItHasSeveralClasses", "record", "extra", 3),
        ("SendsOneLowBit", "record", "extra", 3),
        ("SendsWhetherItIsEmpty", "record", "extra", 3),
        ("SendsItsSize", "client", "news", 3),
        ("ShapeReveals", "record", "padding", 1),
        ("FinetunesOnRawData", "client", "model", 4),
        ("DividesByTheRealisedCohort", "client", "weights", 2),
    ],
)
def test_flow_names_the_message_the_round_the_client_and_the_size(method, privacy, subject, round_number):
    finding = audit(method, privacy)[1]["flow"].findings[0]
    assert (finding.subject, finding.round) == (subject, round_number)
    assert finding.size > 0
    assert finding.client in finding.text


def test_a_course_that_follows_the_data_is_refuted():
    assert audit("StepsFollowTheData")[1]["flow"].findings[-1].subject == "gradient"


@pytest.mark.usefixtures("few_replays")
def test_a_run_too_large_to_store_is_still_replayed(monkeypatch):
    monkeypatch.setattr(runs, "STORED_VALUES", 5000)
    result, found = audit("Sends")
    assert result.verdict == "not refuted"
    assert any("too large to store" in limit for limit in found["flow"].limits)
    assert audit("SendsOneLowBit")[1]["flow"].verdict == "refuted"


@pytest.mark.parametrize(
    ("method", "privacy", "fields", "words"),
    [
        ("CentresOnPrivateData", "record", {}, "other unit"),
        ("CentresTheCohort", "client", {}, "other unit"),
        ("UnderstatesNorms", "record", {}, "1.01 clip norms"),
        ("ClipsToOne", "record", {}, "clip norms after clipping"),
        ("PublishesClaimedNoise", "record", {"variant": "published"}, "times its declared sensitivity"),
    ],
)
def test_sensitivity_finds_what_flow_cannot(method, privacy, fields, words):
    _, found = audit(method, privacy, **fields)
    assert found["flow"].verdict == "not refuted"
    assert words in found["sensitivity"].findings[0].text
    assert "ended early, once sensitivity" in found["flow"].limits[-1]


@pytest.mark.parametrize(
    ("method", "words"),
    [
        ("ShortNoise", "of its declared scale"),
        ("ClientsShareNoise", "correlation 1.00 with that of"),
        ("TensorsShareNoise", "350 apart"),
        ("SkipsNoiseOnce", "(client 3, round 3) is at 0.0%"),
        ("Oversamples", "times the declared rate"),
    ],
)
@pytest.mark.usefixtures("few_replays")
def test_faults_of_noise_and_sampling_are_refuted(method, words):
    assert words in audit(method)[1]["noise and sampling"].findings[0].text


def test_canaries_find_short_noise_and_ample_noise_is_a_warning(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(checks, "FULL", replace(checks.FULL, thorough=False))
    assert audit("ShortNoise")[1]["canaries"].refutes == "mechanism"
    result, found = audit("AmpleNoise")
    assert result.verdict == "not refuted"
    assert "times its declared noise" in found["noise and sampling"].warnings[0]


@pytest.mark.parametrize(
    ("method", "privacy", "fields", "words"),
    [
        ("IgnoresItsRecords", "record", {}, "nothing was tested"),
        ("Raises", "record", {}, "no such layer"),
        ("fedavg", "client", {"observer": "server"}, "outside the guarantee"),
    ],
)
def test_what_cannot_be_decided_is_inconclusive(method, privacy, fields, words):
    result, _ = audit(method, privacy, **fields)
    assert result.verdict == "inconclusive"
    assert any(words in doubt for check in result.checks for doubt in check.doubts)


def test_checks_that_a_crash_cut_off_are_shown_as_not_run(cli, tmp_path):
    (tmp_path / "mine.py").write_text("import os\nos._exit(1)")
    flags = "--method", f"{tmp_path / 'mine.py'}:Mine", "--privacy", "record", "--epsilon", 3, "--out", tmp_path / "out"
    status, out, _ = cli("audit", *flags)
    page = (tmp_path / "out/audit.html").read_text(encoding="utf-8")
    assert status == 3
    assert "mine.py, line 2" in page
    assert out.count("not run") == page.count(">not run<") == page.count("stopped the audit before this check") == 5


def test_a_study_shows_the_verdict_beside_the_curve(tmp_path):
    methods = ["fedavg", f"{PLANTED}:SendsItsSize"]
    study = privfed.Study(
        methods=methods, privacy="record", epsilons=3, attacks="none", repeats=2, settings={"rounds": 4}
    )
    results = privfed.run(study, tmp_path, workers=1)
    assert [cell.audit and cell.audit.verdict for cell in results.cells] == ["not refuted", "refuted", None, None]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The audit refutes the claim of SendsItsSize" in page
    assert "SendsItsSize, audit: refuted" in (tmp_path / "figures/utility-record.svg").read_text(encoding="utf-8")
    assert "quick audit. It left out" in page
    assert "curve bound" in (tmp_path / "figures/epsilons-record.svg").read_text(encoding="utf-8")


@pytest.mark.usefixtures("few_replays")
def test_more_canaries_raise_the_bound_and_its_ceiling():
    once = {"rounds": 1, "local_steps": 1, "sample_rate": 1.0}
    found = audit("fedavg", model="mlp", settings=once, canaries=2_000_000)[0]
    assert found.figure("members") == pytest.approx(2_000_000, rel=0.01)
    assert 0.75 < found.figure("lower_epsilon") / found.figure("supported_epsilon") < 1
    assert 0.85 < found.figure("ceiling_epsilon") / found.figure("supported_epsilon") < 1
