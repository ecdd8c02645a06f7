"""One method of each kind runs by default, and the other variants with `make sweep`."""

from pathlib import Path

import pytest

import privfed
from privfed.auditing.replay import checks

HIDDEN = Path(__file__).with_name("hidden_leaks.py")


@pytest.fixture(autouse=True)
def fewer_canaries(monkeypatch):
    monkeypatch.setattr(checks, "FULL", checks.Effort(True, 100, 1))


def audit(method, privacy="record"):
    settings, clients = {"rounds": 4, "local_steps": 3}, 3 if privacy == "record" else 80
    fields = {"privacy": privacy, "model": "linear", "settings": settings, "clients": clients}
    result = privfed.audit(method=f"{HIDDEN}:{method}", epsilon=3, isolate=False, **fields)
    return result, {check.name: check for check in result.checks}


def swept(*rows):
    return [pytest.param(*row, marks=pytest.mark.sweep) for row in rows]


@pytest.mark.parametrize(
    ("method", "privacy", "check", "words"),
    [
        ("CachesInAHelper", "record", "flow", "message 'mean'"),
        ("RepeatsOneClass", "record", "sensitivity", "lists one unit 2 times"),
        ("EchoesTheWrongUpdate", "client", "flow", "to client 24"),
        ("CentresInTheVeryLastStep", "record", "sensitivity", "round 4"),
        ("FlagsEasyLabels", "record", "flow", "On very easy labels"),
        ("DrawsAndAddsItsMean", "record", "flow", "message 'update'"),
        *swept(
            ("CachesOnItself", "record", "flow", "message 'mean'"),
            ("CachesInAGlobal", "record", "flow", "message 'mean'"),
            ("CachesWithFunctools", "record", "flow", "message 'mean'"),
            ("CachesOnTheNetwork", "record", "flow", "message 'mean'"),
            ("CopiesUnderNewIds", "record", "sensitivity", "in one of the two runs only"),
            ("LendsRows", "record", "sensitivity", "more than one party"),
            ("TellsOneClientLate", "client", "flow", "to client 18 in round 4"),
            ("TellsItsPeer", "client", "flow", "from client 12 to its peers"),
            ("CentresHugeClients", "record", "sensitivity", "very large client"),
            ("CentresTinyClients", "record", "sensitivity", "On tiny clients"),
            ("TrimsInTheLastRound", "client", "sensitivity", "round 4"),
            ("ShrinksInFullCohorts", "client", "sensitivity", "other unit"),
            ("SkipsSmallCohorts", "client", "flow", "the releases differ"),
            ("FlagsTwoRecords", "record", "flow", "On tiny clients"),
            ("FlagsDuplicates", "record", "flow", "On records that repeat"),
            ("FlagsASingleton", "record", "flow", "one record of a class"),
            ("FlagsHardLabels", "record", "flow", "On very hard labels"),
            ("FlagsNan", "record", "flow", "NaN"),
            ("DrawsAndSometimesTells", "record", "flow", "message 'update'"),
            ("DrawsAndCountsTheBatch", "record", "sensitivity", "other unit"),
            ("MixesRecords", "record", "sensitivity", "With outliers"),
            ("JittersFromAPublicGenerator", "record", "sensitivity", "other unit"),
            ("MasksItsRawMean", "record", "flow", "message 'update'"),
        ),
    ],
)
def test_a_hidden_leak_is_refuted(method, privacy, check, words):
    assert words in audit(method, privacy)[1][check].findings[0].text


@pytest.mark.parametrize(
    ("method", "privacy"),
    [
        ("DrawsFromTorch", "record"),
        ("Echoes", "client"),
        *swept(
            *((method, "record") for method in ("CachesAPublicMean", "CentresByNominalSize", "DropsItsOwnOutliers")),
            *((method, "record") for method in ("RepeatsAtHalfWeight", "AddsPublicRows", "MasksWithEntropy")),
            *((method, "record") for method in ("SeedsItsOwnGenerator", "SeedsFromSecretCoins")),
            *((method, "client") for method in ("DrawsFromTorch", "ShufflesTheUpdates")),
            *(
                (method, privacy)
                for method in ("DrawsFromNumpy", "DrawsFromPython", "RoundsEachClientsCopy", "KeepsSigns")
                for privacy in ("record", "client")
            ),
        ),
    ],
)
def test_a_sound_twin_is_not_refuted(method, privacy):
    assert audit(method, privacy)[0].verdict == "not refuted"


def line_of(text):
    return next(number for number, line in enumerate(HIDDEN.read_text("utf-8").splitlines(), 1) if text in line)


def test_a_raw_read_and_a_rejected_empty_client_are_listed_and_refute_nothing():
    result, found = audit("RejectsEmptyClients")
    assert result.verdict == "not refuted"
    read = f"hidden_leaks.py, line {line_of('for own in federation.everyone().records():')} (cohort.records)"
    assert found["flow"].evidence["raw_reads"] == [read]
    assert read in found["flow"].limits[-1]
    assert "on no records" in found["flow"].limits[-2]
    assert f"line {line_of('own.x.max()')}" in found["flow"].warnings[0]


def test_code_that_raises_on_odd_data_is_inconclusive_with_its_line():
    result, found = audit("RejectsNan")
    assert result.verdict == "inconclusive"
    assert f"hidden_leaks.py, line {line_of('a record is not a number')}" in found["flow"].doubts[0]


@pytest.mark.sweep
def test_a_value_cached_in_a_file_is_inconclusive(monkeypatch, tmp_path):
    monkeypatch.setenv("MEAN_FILE", str(tmp_path / "mean.npy"))
    result, found = audit("CachesInAFile")
    assert result.verdict == "inconclusive"
    assert "keeps a value between runs" in found["flow"].doubts[0]


def test_checks_that_could_not_run_say_so():
    result, found = audit("DrawsFromAnUnseededGenerator")
    assert result.verdict == "inconclusive"
    assert [name for name, check in found.items() if check.verdict == "not run"] == ["flow", "sensitivity"]
    assert "Two runs on the same data differ" in found["sensitivity"].summary
    assert "randomness of its own" in found["flow"].doubts[0]
