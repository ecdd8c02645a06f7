"""`spear` reads a batch exactly where no noise hides it, and not where it does."""

from tests.privfed.threats.studies import found, study

BRIEF = {"references": False, "settings": {"rounds": 2}}


def test_eight_digits_come_back_exactly_without_dp_and_not_with_it():
    cells = study("fedavg", ["spear"], privacy=["none", "record"], epsilons=1, **BRIEF).cells
    plain, noisy = (found(cell)["spear"] for cell in cells)
    assert plain.exact_share > 0.9
    assert (noisy.exact_share, noisy.succeeded, noisy.control) == (0, False, "passed")
    assert "no evidence of privacy" in noisy.note


def test_a_model_without_a_relu_is_skipped_with_the_reason():
    (cell,) = study("fedavg", ["spear"], model="linear", **BRIEF).cells
    assert (cell.attacks, "ReLU" in cell.skipped_attacks[0].reason) == ([], True)
