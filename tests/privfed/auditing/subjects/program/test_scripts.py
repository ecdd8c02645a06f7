"""Each check of a script has a program with its fault, and the same program without."""

import os

import pytest

import privfed
from tests.privfed.auditing.subjects.program.audits import HERE, assert_outcome, slow, supported

SCRIPTS = HERE / "scripts"


def in_numpy(table, arguments, **claim):
    claim = {"epsilon": supported(0.1, 2, 40), "data": table, **claim}
    return privfed.audit(script=SCRIPTS / "in_numpy.py", arguments=f"{table} {arguments}", **claim)


@pytest.mark.parametrize(
    ("arguments", "outcome", "words"),
    [
        ("", "not refuted", "measures 2 times"),
        ("legacy prints", "not refuted", "What is printed at in_numpy.py, line"),
        ("short", "accounting", "measures 1.6 times"),
        ("standardises", "flow", "public figures"),
        ("real-divisor", "flow", "The sum of step"),
        ("saves-loss", "flow", "The file result.json (in_numpy.py, line"),
        ("reseeds", "noise", "Steps 1 and 2 add the same noise"),
        ("shuffles", "accounting", "cut from an order at a rate of 0.1"),
        ("one-number", "noise", "One number is added to every value"),
        ("hidden", "inconclusive", "No release was found"),
        ("clock-seed", "not refuted", "seed is the clock"),
        slow("unclipped", "accounting", ""),
        slow("greedy", "accounting", "rate of 0.2"),
        slow("momentum", "flow", "momentum comes before the noise"),
        slow("one-sample", "accounting", ""),
        slow("fixed-size", "accounting", "fixed size"),
        slow("stops-early", "flow", "number of noisy steps"),
    ],
)
def test_a_numpy_program(table, arguments, outcome, words):
    assert_outcome(in_numpy(table, arguments), outcome, words)


@pytest.mark.parametrize(
    ("arguments", "run", "neighbours"),
    [
        ("whole", (1, 2, 40), "add-remove"),
        slow("whole", (1, 2, 40), "replace-one"),
        slow("shuffles", (0.1, 2, 40, "shuffle"), "zero-out"),
        slow("fixed-size", (0.1, 2, 40, "fixed-size"), "replace-one"),
    ],
)
def test_other_samplers_are_priced_as_what_they_are(table, arguments, run, neighbours):
    claim = {"epsilon": supported(*run, neighbours=neighbours), "neighbours": neighbours}
    sound = in_numpy(table, arguments, **claim)
    assert_outcome(sound, "not refuted")
    assert sound.figure("supported_epsilon") == pytest.approx(claim["epsilon"] / 1.03, rel=0.01)
    stated = privfed.audit(
        **dict(zip(("sample_rate", "noise_multiplier", "steps", "sampler"), (*run, "poisson"), strict=False)), **claim
    )
    assert (sound.risk.basis, sound.risk.auc) == ("measured steps", pytest.approx(stated.risk.auc, abs=0.005))
    # The bounds for shuffling are far apart, and a fifth less noise leaves the claim between them.
    assert_outcome(in_numpy(table, f"{arguments} short", **claim), "inconclusive" if "shuffle" in run else "accounting")


def test_strict_promotes_warnings_and_local_clears_an_output(table):
    assert_outcome(in_numpy(table, "fixed-seed", strict=True), "noise", "constant or small number 7 (in_numpy.py")
    assert_outcome(in_numpy(table, "prints", strict=True), "flow", "It begins 'took")
    assert_outcome(in_numpy(table, "saves-loss", strict=True, local="result.json"), "not refuted")


def test_without_a_loader_or_a_data_file_a_program_is_not_passed(table):
    assert_outcome(in_numpy(table, "", data=None), "inconclusive", "--data")


def test_without_a_claim_the_supported_epsilon_is_named(table):
    assert_outcome(in_numpy(table, "", epsilon=None), "inconclusive", "Give --epsilon; 1.")


@pytest.mark.parametrize(
    ("arguments", "outcome", "words"),
    [
        ("jitters looks-ahead", "not refuted", "measures 2 times"),
        ("buffers scores-itself", "flow", "changes in 'model.running_mean', 'score' with"),
        slow("", "not refuted", "Poisson samples at a rate of 0.1"),
        slow("microbatches", "not refuted", "measures 2 times"),
        slow("vmap makes-more-data", "not refuted", "measures 2 times"),
        slow("by-layer", "accounting", "measures 1."),
        slow("bare-biases", "flow", "changes in '0.bias', '3.bias'"),
        slow("real-divisor", "flow", "divides by the batch's real size"),
        slow("odd-noise", "inconclusive", "may be noise that the recorder can't follow"),
        slow("shuffles", "accounting", "cut from an order"),
    ],
)
def test_torch_by_hand(arguments, outcome, words):
    audit = privfed.audit(script=SCRIPTS / "by_hand.py", arguments=arguments, epsilon=supported(0.1, 2, 30))
    assert_outcome(audit, outcome, words)


@pytest.mark.sweep
def test_batches_of_a_fixed_size_may_be_divided_by():
    claim = {"epsilon": supported(0.1, 2, 30, "shuffle", "replace-one"), "neighbours": "replace-one"}
    assert_outcome(
        privfed.audit(script=SCRIPTS / "by_hand.py", arguments="shuffles real-divisor", **claim), "not refuted"
    )


@pytest.mark.sweep
@pytest.mark.parametrize(("arguments", "outcome"), [("long", "not refuted"), ("long fades", "accounting")])
def test_a_long_run_is_replayed_at_both_ends_and_counted_between(arguments, outcome):
    audit = privfed.audit(
        script=SCRIPTS / "by_hand.py", arguments=arguments, epsilon=supported(0.1, 2, 300), replay_steps=40
    )
    assert_outcome(audit, outcome, "300 noisy steps were seen")
    assert audit.figure("steps_replayed") < 60


@pytest.mark.parametrize(("noise", "outcome"), [slow(4, "not refuted"), (3.6, "accounting")])
def test_noise_in_backward_hooks(noise, outcome):
    audit = privfed.audit(script=SCRIPTS / "in_hooks.py", arguments=[noise], epsilon=supported(1, 4, 16))
    assert_outcome(audit, outcome, f"measures {noise} times")


@pytest.mark.parametrize(
    ("arguments", "outcome", "words"),
    [
        ("shuffles forgets pieces", "sampling", "counted 10 steps, and 20 took the records"),
        *(
            slow(mode, "not refuted", "reached 100%")
            for mode in ("ghost", "ew", "functorch", "secure", "pieces workers")
        ),
        slow("per-layer", "not refuted", "1.3 is accounted"),
        slow("target", "accounting", "above the claimed 3"),
    ],
)
def test_opacus_is_held_to_its_own_accountant(arguments, outcome, words):
    assert_outcome(privfed.audit(script=SCRIPTS / "with_opacus.py", arguments=arguments), outcome, words)


@pytest.mark.sweep
@pytest.mark.parametrize(("padding", "outcome"), [("fixed", "not refuted"), ("longest", "sensitivity")])
def test_padding_to_the_longest_record_couples_a_batch(padding, outcome):
    assert_outcome(privfed.audit(script=SCRIPTS / "padded.py", arguments=padding), outcome)


@pytest.mark.sweep
@pytest.mark.skipif(
    "PRIVFED_OTHER_PYTHON" not in os.environ, reason="needs an interpreter with another torch and Opacus"
)
@pytest.mark.parametrize(("arguments", "outcome"), [("", "not refuted"), ("shuffles", "sampling")])
def test_another_environment(arguments, outcome):
    python = os.environ["PRIVFED_OTHER_PYTHON"]
    assert_outcome(privfed.audit(script=SCRIPTS / "with_opacus.py", arguments=arguments, python=python), outcome)


@pytest.mark.parametrize(("scale", "outcome"), [slow(1, "not refuted"), slow(0.7, "accounting")])
def test_noise_on_a_data_frame(table, tmp_path, scale, outcome):
    (tmp_path / "counts.py").write_text(
        "import sys, numpy, pandas\n"
        "counts = pandas.read_csv(sys.argv[1]).groupby('label')[['a']].count()\n"
        f"(counts + numpy.random.laplace(0, {scale}, counts.shape)).to_csv('counts.csv')"
    )
    audit = privfed.audit(script=tmp_path / "counts.py", data=table, arguments="{data}", epsilon=1)
    assert_outcome(audit, outcome)
