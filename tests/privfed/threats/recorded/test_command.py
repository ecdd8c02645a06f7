import copy

import numpy as np
import pytest
import safetensors.torch
import torch

import privfed
import reports
from privfed.data.builtin import digits

FACTORY = """
from torch import nn

def make():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 48), nn.ReLU(), nn.Linear(48, 10))
"""


def recorded(folder, count=1, steps=1, noise=0.0):
    """Flags for an update on the first digits, saved as Flower's list and as safetensors."""
    (folder / "model.py").write_text(FACTORY)
    scope, source = {}, digits()
    exec(FACTORY, scope)
    torch.manual_seed(0)
    x, y = torch.tensor(source.features.pixels[:200] / 8 - 1).float(), torch.tensor(source.labels.codes[:200])
    model = scope["make"]()
    np.savez(folder / "before.npz", *(value.numpy() for value in copy.deepcopy(model).state_dict().values()))
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(x[:count]), y[:count]).backward()
        optimiser.step()
    after = {name: value + noise * torch.randn_like(value) for name, value in model.state_dict().items()}
    safetensors.torch.save_file(after, folder / "after.safetensors")
    np.savez(folder / "candidates.npz", x=x, y=y, member=np.arange(200) < count)
    files = {
        "model": f"{folder / 'model.py'}:make",
        "before": folder / "before.npz",
        "after": folder / "after.safetensors",
    }
    return {**files, "candidates": folder / "candidates.npz", "steps": 200}


def flags(options):
    return [part for key, value in options.items() for part in (f"--{key.replace('_', '-')}", value)]


def test_one_record_comes_back_and_the_report_can_be_redrawn(tmp_path, cli):
    status, out, _ = cli("attack", *flags(recorded(tmp_path)), "--show-records", "--out", tmp_path / "out")
    assert status == 0
    assert "Labels recovered from the update: [0]" in out
    found = {attack.name: attack for attack in reports.load(tmp_path / "out").cells[0].attacks}
    assert found["analytic"].psnr > 60
    assert (found["cosine"].succeeded, found["cosine"].control, found["update-cosine"].auc) == (True, "passed", 1)
    assert np.allclose(
        np.load(tmp_path / "out/reconstructions.npz")["analytic"][0], digits().features.pixels[0] / 8 - 1, atol=1e-3
    )
    assert cli("report", tmp_path / "out")[0] == 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "It leaks" in page
    for text in (" ".join(out.split()), page):
        assert "reconstructions.npz holds private records and labels, and candidates.csv holds" in text


@pytest.mark.parametrize(("noise", "leaks"), [(0.0, True), (1.0, False)])
def test_several_steps_on_a_batch_leak_unless_they_are_noisy(tmp_path, noise, leaks):
    attacks = privfed.attack(**recorded(tmp_path, 4, 2, noise), local_steps=2, learning_rate=0.1).cells[0].attacks
    assert {(a.succeeded, a.control, a.samples) for a in attacks if a.name != "loss-drop"} == {(leaks, "passed", None)}


def test_without_candidates_it_still_inverts(tmp_path):
    options = {**recorded(tmp_path), "candidates": None, "input_shape": (1, 8, 8), "value_range": (-1, 1)}
    (cell,) = privfed.attack(**options, out=tmp_path / "out", show_records=True).cells
    assert [(attack.psnr, attack.control) for attack in cell.attacks] == [(None, "passed")] * 2
    assert (tmp_path / "out/figures/extraction-recorded.svg").exists()


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda arrays: arrays[:3], "no tensor '3.bias'"),
        (lambda arrays: [*arrays, arrays[0]], "array 4 has no place"),
        (lambda arrays: [arrays[0].T, *arrays[1:]], "tensor '1.weight' is shaped (64, 48)"),
        (lambda arrays: [*arrays[:3], arrays[3] * np.nan], "tensor '3.bias' holds NaN"),
        (lambda arrays: [*arrays[:3], np.array([{}], dtype=object)], "never loaded"),
    ],
)
def test_weights_that_do_not_fit_get_status_2_and_the_tensors_name(tmp_path, cli, edit, words):
    options = recorded(tmp_path)
    np.savez(options["before"], *edit(list(np.load(options["before"]).values())))
    status, _, err = cli("attack", *flags(options), "--out", tmp_path / "out")
    assert status == 2
    assert words in err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda options: {"after": options["before"]}, "same weights"),
        (lambda options: {"after": options["model"].rpartition(":")[0]}, "Pickles such as .pt are never loaded"),
        (lambda options: {"input_shape": "64"}, "that of the candidates"),
        (lambda options: {"input_shape": "wide"}, "whole numbers"),
        (lambda options: {"local_steps": 3}, "learning_rate"),
        (lambda options: {"candidates": options["before"]}, "array named 'x'"),
    ],
)
def test_other_bad_input_names_its_cause(tmp_path, cli, change, words):
    options = recorded(tmp_path)
    status, _, err = cli("attack", *flags(options | change(options)), "--out", tmp_path / "out")
    assert status == 2
    assert words in err
