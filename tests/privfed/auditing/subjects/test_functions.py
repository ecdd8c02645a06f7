"""A user's file of steps or aggregations, and their own model."""

import pytest

import privfed
from privfed.auditing.subjects.own_model import own_model

MODELS = """
from torch import nn

class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(50, 6), nn.Linear(6, 2)

    def forward(self, x):
        return self.head(self.words(x.long()).mean(1))

def text(): return Text()
def table(): return nn.Linear(7, 3)
def image(): return nn.Sequential(nn.Conv2d(3, 2, 5), nn.Flatten(), nn.Linear(2 * 28 * 28, 5))
def regression(): return nn.Linear(5, 1)
def frozen(): return table().requires_grad_(False)
def huge(): return nn.Linear(3000, 2000)
"""
AGGREGATION = """
import numpy as np

rng, calls = np.random.default_rng(), []

def aggregate(updates, sizes):
    calls.append(None)
    total = [rng.normal(0, {noise}, array.shape) for array in updates[0]]
    for update in updates:
        norm = np.sqrt(sum(np.square(array, dtype=float).sum() for array in update))
        if np.isfinite(norm):
            total = [part + array / max(1, norm) for part, array in zip(total, update)]
    return total
"""


@pytest.fixture
def models(tmp_path):
    (tmp_path / "models.py").write_text(MODELS)
    return tmp_path / "models.py"


@pytest.mark.parametrize(
    ("name", "given", "found"),
    [
        ("text", None, ((8,), 2, 50)),
        ("text", "12", ((12,), 2, 50)),
        ("table", None, ((7,), 3, None)),
        ("image", None, ((3, 32, 32), 5, None)),
        ("image", "(3, 32, 32)", ((3, 32, 32), 5, None)),
        ("image", "3x32x32", ((3, 32, 32), 5, None)),
    ],
)
def test_a_models_records_are_worked_out(models, name, given, found):
    model = own_model(f"{models}:{name}", given)
    assert (model.shape, model.classes, model.vocabulary) == found


@pytest.mark.parametrize(
    ("name", "given", "words"),
    [
        ("regression", None, "at least 2 logits"),
        ("frozen", None, "no parameter to train"),
        ("huge", None, "narrower model"),
        ("table", "3,4", "--input-shape"),
        ("table", "seven", "whole numbers"),
    ],
)
def test_a_model_that_cant_be_used_names_the_cause(models, name, given, words):
    with pytest.raises(privfed.InputError, match=words):
        own_model(f"{models}:{name}", given)


@pytest.mark.parametrize(
    ("noise", "verdict"), [("1 + 1 / len(calls)", "not refuted"), ("1 if len(calls) != 7 else 0.5", "refuted")]
)
def test_state_in_an_aggregations_file_starts_afresh_and_is_audited(tmp_path, noise, verdict):
    (tmp_path / "mine.py").write_text(AGGREGATION.format(noise=noise))
    declared = {"clip": 1, "noise_multiplier": 1, "sample_rate": 0.01, "steps": 9, "expected_batch": 3}
    result = privfed.audit(aggregate=f"{tmp_path / 'mine.py'}:aggregate", epsilon=3, isolate=False, **declared)
    assert result.verdict == verdict
    assert [finding.subject for check in result.checks for finding in check.findings] in ([], ["step 7"])
