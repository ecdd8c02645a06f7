"""The attacks on a regression find its records without DP and not with it. Those that need classes say so."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from attacks import inversion
from tests.privfed.threats.studies import found, study

MEMBERSHIP = ["loss", "lira", "lira-offline", "rmia", "rmia-offline", "fedmia-loss", "fedmia-cosine", "local-models"]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    generator, path = np.random.default_rng(0), tmp_path_factory.mktemp("regression") / "costs.csv"
    frame = pd.DataFrame(generator.normal(size=(900, 24)).round(3)).add_prefix("x")
    frame["cost"] = (500 + 40 * frame.x0 + 40 * generator.normal(size=900)).round(2)
    frame["ward"] = ["isolation"] * 4 + ["east", "west"] * 448
    frame.to_csv(path, index=False)
    return {"data": path, "label_column": "cost", "task": "regression", "test_share": 0.2, "references": False}


@pytest.fixture(scope="module")
def cells(table):
    attacks = [*MEMBERSHIP, "trajectory", "analytic", "cosine", "imprint", "labels", "classes"]
    fields = {"privacy": ["none", "record"], "epsilons": 0.3, "group_columns": "ward", "show_records": True}
    brief = {"settings": {"rounds": 10}}
    return study("fedavg", attacks, **table, **fields, **brief).cells


def test_members_show_unless_there_is_noise(cells):
    plain, noisy = ([attack for attack in cell.attacks if attack.auc] for cell in cells)
    assert len(plain) == len(MEMBERSHIP) + 1
    assert {attack.control for attack in noisy} == {"passed"}
    assert max(attack.auc for attack in noisy) < 0.55 < min(attack.auc for attack in plain)


@pytest.mark.parametrize("name", ["analytic", "cosine", "imprint"])
def test_inputs_come_back_unless_there_is_noise(cells, name):
    plain, noisy = (found(cell)[name] for cell in cells)
    assert plain.columns_recovered > 0.8
    assert (noisy.succeeded, noisy.control) == (False, "passed")


def test_attacks_that_need_classes_say_so(cells):
    reasons = {skipped.name: skipped.reason for skipped in cells[0].skipped_attacks}
    assert reasons == dict.fromkeys(["labels", "classes"], "It needs classes, and regression has none.")


def test_each_group_has_its_risk_and_a_rare_one_is_not_named(cells, table):
    risk = cells[0].risk
    assert [(group.column, group.name) for group in risk.groups] == [("ward", "east"), ("ward", "west")]
    assert all(0.5 < own.auc_interval[0] < own.auc < own.auc_interval[1] for own in (*risk.groups, *risk.clients))
    assert risk.classes == []
    record = risk.records[0]
    assert float(record.label) == pytest.approx(pd.read_csv(table["data"]).cost[record.row - 1], abs=0.01)


def test_a_batch_comes_back_without_its_targets():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(8, 128), nn.ReLU(), nn.Linear(128, 1)), torch.randn(2, 8)
    (model(x)[:, 0] - torch.tensor([2.0, -1.0])).square().mean().backward()
    gradients = {name: own.grad.expand(4, *own.shape) for name, own in model.named_parameters()}
    signs = torch.tensor([[1.0, -1.0]]).expand(4, 2)
    found = inversion.invert_without_targets(model, gradients, signs, torch.randn(4, 2, 8), (-3, 3), 400)
    assert inversion.psnr(x, found.inputs[found.matching_loss.argmin()], 6).min() > 30
