"""The guesses beside a reconstruction know nothing of the victim, and gain from matching as the attack does."""

from dataclasses import replace

import numpy as np
import pytest

from privfed import Study
from privfed.experiment.planning import load_dataset
from privfed.threats.scoring.baselines import drawn_records, typical_records
from privfed.threats.scoring.reconstructions import Judge


@pytest.fixture(scope="module")
def digits():
    return load_dataset(Study())


@pytest.mark.parametrize(("guess", "field"), [(typical_records, "class_mean"), (drawn_records, "nearest_public")])
def test_an_attack_that_returns_the_guess_ties_with_it(digits, guess, field):
    private, judge = digits.splits.private, Judge(digits, False)
    owners, clients = np.arange(len(private)) % 2, np.arange(16) % 2
    for fields in (
        judge.batches(guess(digits, 8, 1), private[:8, None]),
        judge.batches(guess(digits, 2, 8), private[:16].reshape(2, 8)),
        judge.nearest(guess(digits, 1, 16)[0], clients, owners),
    ):
        assert fields["psnr"] == pytest.approx(fields[field].psnr)


def test_the_guesses_use_the_victims_labels_only_if_they_are_told(digits):
    rows, blank = digits.splits.private[:32, None], np.zeros((32, 1, *digits.input_shape), np.float32)
    y = digits.y.copy()
    y[rows] = (y[rows] + 1) % 10
    blind = Judge(digits, False).batches(blank, rows)
    assert blind == Judge(replace(digits, y=y), False).batches(blank, rows)
    told = Judge(digits, False, knows_labels=True).batches(blank, rows)
    assert told["class_mean"].psnr > blind["class_mean"].psnr + 1.5
    assert told["nearest_public"].psnr > blind["nearest_public"].psnr + 1.5


def test_a_number_that_most_rows_share_is_guessed(tmp_path):
    rows = [f"{0 if row % 5 else row},{'ab'[row % 2]}" for row in range(400)]
    (tmp_path / "gains.csv").write_text("\n".join(["gain,label", *rows]))
    dataset = load_dataset(Study(data=tmp_path / "gains.csv", label_column="label"))
    fields = Judge(dataset, False).batches(np.zeros((100, 1, 1)), dataset.splits.private[:100, None])
    assert fields["class_mean"].columns_recovered > 0.7 > fields["columns_recovered"]
