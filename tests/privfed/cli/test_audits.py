import json
import re
from pathlib import Path

import numpy as np
import pytest

import privfed
import reports

EXAMPLES = Path(__file__).parents[3] / "examples/audits"
FEDLAP = ("--sample-rate", 0.0256, "--noise-multiplier", 1, "--epsilon", 2.79)
DECLARED = ("--clip", 1, "--noise-multiplier", 1, "--sample-rate", 0.01, "--steps", 9, "--expected-batch", 8)


def answer(cli, *arguments):
    status, out, _ = cli("audit", *arguments, "--json")
    found = json.loads(out, parse_constant=pytest.fail)
    assert status == {"not refuted": 0, "refuted": 1, "inconclusive": 3}[found["verdict"]]
    return found


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        (("--steps", 200, "--sampler", "poisson"), "not refuted"),
        (("--steps", 5800, "--sampler", "poisson"), "refuted"),
        (("--steps", 200, "--sampler", "shuffle"), "refuted"),
        (
            ("--steps", 39, "--sampler", "shuffle", "--neighbours", "zero-out", "--noise-multiplier", 1.45),
            "inconclusive",
        ),
        (("--steps", 200, "--sampler", "balls-in-bins"), "not refuted"),
        (("--steps", 200, "--sampler", "fixed-size"), "refuted"),
        (("--steps", 200, "--sampler", "fixed-size", "--noise-multiplier", 2), "not refuted"),
        (("--steps", 500, "--sampler", "poisson", "--noise", "laplace"), "not refuted"),
        (("--steps", 5800, "--sampler", "poisson", "--noise", "laplace"), "refuted"),
        (("--steps", 200, "--sampler", "poisson", "--neighbours", "replace-one"), "refuted"),
        (("--steps", 200, "--sampler", "poisson", "--rows-per-person", 2), "refuted"),
        (("--steps", 200, "--sampler", "poisson", "--noise-multiplier", 0), "refuted"),
    ],
)
def test_claims_on_paper(cli, flags, verdict):
    found = answer(cli, *FEDLAP, *flags)
    assert found["verdict"] == verdict
    supported = found["checks"][0]["evidence"]["supported_epsilon"]
    if supported != "inf":
        assert answer(cli, *FEDLAP, *flags, "--epsilon", supported)["verdict"] == "not refuted"


def test_a_claim_file_names_the_client_and_flags_override_it(cli):
    claim = EXAMPLES / "consortium.toml"
    (finding,) = answer(cli, claim)["checks"][0]["findings"]
    assert (finding["client"], finding["refutes"]) == ("client Valley", "epsilon")
    assert answer(cli, claim, "--noise-multiplier", 2.2)["verdict"] == "not refuted"
    assert answer(cli, claim, "--steps", 10)["verdict"] == "not refuted"
    assert answer(cli, claim, "--sample-rate", 0.001)["verdict"] == "not refuted"


def test_the_page_keeps_users_text_inert_and_promises_nothing(cli, tmp_path):
    claim = tmp_path / "claim.toml"
    text = (EXAMPLES / "consortium.toml").read_text().replace("North", "<script>$x^$")
    claim.write_text(text.replace("noise_multiplier = 1.1", "noise-multiplier = 3"))
    for _ in range(2):
        status, out, _ = cli("audit", claim, "--out", tmp_path / "out")
    page = (tmp_path / "out/audit.html").read_text(encoding="utf-8")
    assert status == 0
    assert reports.load_audit(tmp_path / "out").verdict == "not refuted"
    assert "&lt;script&gt;$x^$" in page
    assert "could not have detected" in page
    assert not re.search(r"<script|\b(safe|verified|secure)\b", page + out, re.IGNORECASE)


def test_files_that_are_not_ours_are_not_overwritten(cli, tmp_path):
    (tmp_path / "audit.json").write_text("{}")
    assert cli("audit", EXAMPLES / "consortium.toml", "--out", tmp_path)[0] == 2
    assert (tmp_path / "audit.json").read_text() == "{}"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), ["epsilon", "sample_rate", "noise_multiplier", "steps", "sampler"]),
        ((*FEDLAP, "--steps", 200), ["incomplete", "sampler"]),
        (("--step", "a.py:f", "--epsilon", 1), ["clip", "expected_batch", "steps"]),
        (("--method", "fedavg"), ["epsilon", "privacy"]),
        (("--method", "fedavg", "--privacy", "none", "--epsilon", 1), ["privacy"]),
        (("--method", "fedavg", "--privacy", "record", "--epsilon", 0), ["epsilon"]),
        (("--method", "fedavg", "--privacy", "record", "--epsilon", 1, "--steps", 5), ["steps: not used"]),
        (("--method", "fedavg", "--privacy", "record", "--epsilon", 1, "--canaries", 0), ["canaries", "100"]),
        (("--method", "fedav", "--privacy", "record", "--epsilon", 1), ["Did you mean 'fedavg'"]),
        (("--method", "fedavg", "--scores", "a.csv"), ["together"]),
        ((*FEDLAP, "--steps", 1, "--sampler", "random"), ["sampler", "'poisson'"]),
        ((*FEDLAP, "--steps", 1, "--sampler", "poisson", "--epsilon", "nan"), ["epsilon"]),
        (("--step", "missing.py:f", "--epsilon", 1, *DECLARED), ["no file"]),
        (("--scores", "missing.csv", "--epsilon", 1), ["can't read"]),
    ],
)
def test_bad_claims_get_status_2(cli, arguments, words):
    status, out, err = cli("audit", *arguments)
    assert (status, out) == (2, "")
    assert [word for word in words if word not in err] == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("records = 1400", "", "client Valley: sample_rate"),
        ("records = 1400", "record = 1400", "client Valley: unknown key 'record'"),
        ("records = 1400", "records = 1400\nsample_rate = 0.01", "expected_batch / records is 0.04571"),
        ("rounds = 50", "rounds = 50\nsteps = 20", "rounds × local_steps is 1000"),
        ("local_steps = 20", "", "go together"),
        ('"East"', '"North"', "same name"),
        ("epsilon = 3", "format = 2", "Upgrade"),
    ],
)
def test_bad_claim_files_name_the_key(cli, tmp_path, old, new, words):
    (tmp_path / "claim.toml").write_text((EXAMPLES / "consortium.toml").read_text().replace(old, new))
    status, _, err = cli("audit", tmp_path / "claim.toml")
    assert status == 2
    assert words in err


def write_scores(path, shift, row="{score:.6f},{member}", header="score,member"):
    members = np.arange(4000) % 2
    scores = np.random.default_rng(0).normal(size=4000) + shift * members
    rows = (
        row.format(score=s, member=m, word=bool(m), comma=f"{s:.6f}".replace(".", ","))
        for s, m in zip(scores, members, strict=True)
    )
    path.write_text("\n".join([header, *rows]))
    return path


def test_scores_in_any_spelling_give_one_bound(cli, tmp_path):
    plain = answer(cli, "--scores", write_scores(tmp_path / "a.csv", 5), "--epsilon", 3)
    other = answer(
        cli, "--scores", write_scores(tmp_path / "b.csv", 5, "{word};{comma}", "Member;Score"), "--epsilon", 3
    )
    assert plain["verdict"] == "refuted"
    assert plain["checks"] == other["checks"]


@pytest.mark.parametrize(
    ("header", "words"), [("Canary ID,score,member,row", "mean of 4"), ("id,score,member,run", "one row of each")]
)
def test_scores_are_pooled_by_an_id_column_and_never_averaged_over_models(cli, tmp_path, header, words):
    generator = np.random.default_rng(0)
    rows = [f"c{c},{generator.normal() + 6 * (c % 2)},{c % 2},{run}" for run in range(4) for c in range(300)]
    (tmp_path / "scores.csv").write_text("\n".join([header, *rows]))
    (check,) = answer(cli, "--scores", tmp_path / "scores.csv", "--epsilon", 1)["checks"]
    assert (check["verdict"], check["evidence"]["members"]) == ("refuted", 150)
    assert words in check["warnings"][0]
    assert "independent trials" in check["findings"][0]["text"]


def test_scores_test_the_declared_curve_too(cli, tmp_path):
    flags = ("--scores", write_scores(tmp_path / "a.csv", 1.5), "--epsilon", 4.4)
    assert answer(cli, *flags)["verdict"] == "not refuted"
    found = answer(cli, *flags, "--sample-rate", 1, "--noise-multiplier", 1, "--steps", 1)
    assert [check["refutes"] for check in found["checks"]] == ["mechanism", None]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("loss,member\n1,0\n2,1", "no column 'score'"),
        ("score,member\n1,0\nnan,1", "line 3"),
        ("score,member\n1,0\n,1", "line 3"),
        ("score,member\n1,0\n2,2", "1 or 0"),
        ("id,score,member\na,1,0\n,2,1", "line 3"),
        ("score,member\n1,1\n2,1", "members and non-members"),
    ],
)
def test_bad_scores_name_the_place(cli, tmp_path, content, words):
    (tmp_path / "scores.csv").write_text(content)
    status, _, err = cli("audit", "--scores", tmp_path / "scores.csv", "--epsilon", 1)
    assert status == 2
    assert words in err


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        (
            "def f(updates, sizes):\n    print('chatter')\n    raise ValueError('odd shape')",
            (),
            "ValueError: odd shape",
        ),
        ("def f(updates, sizes):\n    while True:\n        pass", ("--timeout", 5), "mine.py, line"),
        ("import os\ndef f(updates, sizes):\n    os._exit(1)", (), "status 1, and stood at mine.py, line 3"),
        ("import sys\ndef f(updates, sizes):\n    sys.exit(1)", (), "SystemExit"),
        ("import not_installed", (), "not_installed"),
    ],
)
def test_code_that_fails_or_hangs_is_inconclusive(cli, tmp_path, source, flags, words):
    (tmp_path / "mine.py").write_text(source)
    found = answer(cli, "--aggregate", f"{tmp_path / 'mine.py'}:f", "--epsilon", 3, *DECLARED, *flags)
    assert found["verdict"] == "inconclusive"
    assert any(words in doubt for check in found["checks"] for doubt in check["doubts"])


def test_a_users_method_is_audited_in_its_own_process(tmp_path):
    method = f"{Path(__file__).parents[1] / 'auditing/planted.py'}:SendsItsSize"
    result = privfed.audit(method=method, privacy="record", epsilon=3, settings={"rounds": 3})
    assert "SendsItsSize at record level" in result.subject
    assert result.checks[1].findings[0].client.startswith("client ")


@pytest.mark.sweep
@pytest.mark.parametrize("claim", ["opacus.toml", "flower.toml"])
def test_the_examples_are_not_refuted(cli, claim):
    assert answer(cli, EXAMPLES / claim, "--watch-seconds", 0.5)["verdict"] == "not refuted"


@pytest.mark.parametrize(
    ("claim", "kind"), [("opacus.toml", "step"), pytest.param("flower.toml", "aggregate", marks=pytest.mark.sweep)]
)
def test_the_examples_broken_twins_are_refuted(cli, claim, kind):
    broken = getattr(privfed.Claim.from_file(EXAMPLES / claim), kind).replace(":sound", ":broken")
    assert answer(cli, EXAMPLES / claim, f"--{kind}", broken)["checks"][2]["refutes"] == "mechanism"


def test_the_risk_is_the_stated_mechanisms_whatever_epsilon_is_claimed(cli, tmp_path):
    run = ("--sample-rate", 0.25, "--noise-multiplier", 3.5546, "--steps", 80, "--sampler", "poisson", "--epsilon", 1)
    status, out, _ = cli("audit", *run, "--out", tmp_path)
    risk = reports.load_audit(tmp_path).risk
    assert (status, risk.basis, risk.refuted) == (1, "claimed mechanism", False)
    for text in (out, (tmp_path / "audit.html").read_text(encoding="utf-8")):
        assert "can find at most 5. Whoever holds the data and adds the noise is trusted." in text
    person = answer(cli, *run, "--rows-per-person", 2)["risk"]
    assert person["statement"].startswith("Of 100 people")
    assert person["caught_at_1_percent"] > 3 * risk.caught_at_1_percent


def test_a_risk_that_the_scores_refute_is_not_shown(cli, tmp_path):
    (tmp_path / "scores.csv").write_text(
        "score,member\n" + "".join(f"{n % 2 + n / 1e4},{n % 2}\n" for n in range(2000))
    )
    claim = ("--scores", tmp_path / "scores.csv", "--epsilon", 1)
    risk = answer(cli, *claim)["risk"]
    assert (risk["basis"], risk["refuted"]) == ("claimed epsilon", True)
    assert "Risk: No bound is known." in cli("audit", *claim)[1]
