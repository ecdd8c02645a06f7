"""Weights as training libraries save them, and candidates as people do."""

import io
import pickle
import shlex
import sys
from types import SimpleNamespace

import numpy as np
import openpyxl
import pytest
import torch
from torch import nn

from privfed.errors import InputError
from privfed.threats.recorded.files import read_candidates, read_tensors
from privfed.threats.recorded.loading import load

from .clients import WIDTH, Client, LowRank, mlp, normed, random_base, verdict


def loaded(client, edit=dict):
    client.before, client.after = edit(client.before), edit(client.after)
    files = client.files()
    return load(client.model, files["before"], files["after"], (WIDTH,), None)


def saved_by(wrap):
    def edit(state):
        (module := normed()).load_state_dict(state)
        return wrap(module).state_dict()

    return edit


def listed(keep=lambda name: True):
    return lambda state: {f"arr_{place}": own for place, own in enumerate(state[name] for name in filter(keep, state))}


def prefixed(prefix):
    return lambda state: {prefix + name: own for name, own in state.items()}


SAVED = {
    "numbered layers": lambda state: {f"layer_{place}": own for place, own in enumerate(state.values())},
    "DataParallel": saved_by(nn.DataParallel),
    "Lightning": saved_by(lambda net: nn.ModuleDict({"net": net, "loss": nn.CrossEntropyLoss(torch.ones(4))})),
    "beside an average": saved_by(lambda net: nn.ModuleDict({"ema": normed(), "model": net})),
    "compiled inside Opacus": prefixed("_module._orig_mod."),
    "Flower's state": listed(),
    "Flower's parameters": listed(lambda name: name.endswith(("weight", "bias"))),
    "Flower's without counters": listed(lambda name: "tracked" not in name),
}


@pytest.mark.parametrize("edit", SAVED.values(), ids=SAVED)
def test_tensors_are_found_under_a_librarys_names(tmp_path, edit):
    client = Client(tmp_path, normed, records=4)
    before, after = client.before, client.after
    found = loaded(client, edit)
    for name in ("0.weight", "1.weight", "1.bias", "3.weight", "3.bias"):
        assert torch.equal(found.module.get_parameter(name), before[name])
        assert torch.allclose(found.change[name], after[name] - before[name])
    assert not found.doubts


def test_opacus_own_state_dict_loads(tmp_path):
    from opacus import GradSampleModule

    client = Client(tmp_path)
    names, change = list(GradSampleModule(mlp()).state_dict()), client.after["2.bias"] - client.before["2.bias"]
    found = loaded(client, lambda state: dict(zip(names, state.values(), strict=True)))
    assert torch.allclose(found.change["2.bias"], change)


def test_two_networks_that_both_fit_are_refused(tmp_path):
    with pytest.raises(InputError, match="fit both as 'left' and as 'right'"):
        loaded(Client(tmp_path), lambda state: prefixed("left.")(state) | prefixed("right.")(state))


def adapter(state):
    return {name: own for name, own in state.items() if "lora" in name}


@pytest.mark.parametrize("edit", [adapter, pytest.param(listed(lambda name: "lora" in name), marks=pytest.mark.sweep)])
def test_an_adapter_alone_is_inverted(tmp_path, edit):
    client = Client(tmp_path, LowRank)
    client.before, client.after = edit(client.before), edit(client.after)
    attacks, notes = client.attacked()
    assert attacks["cosine"].psnr > 20
    assert "'base.weight', are the factory's" in notes


def test_a_base_that_the_factory_draws_at_random_never_counts_as_resisted(tmp_path):
    client = Client(tmp_path, random_base).noised(3)
    client.before, client.after = adapter(client.before), adapter(client.after)
    attacks, _ = client.attacked(steps=1)
    assert {verdict(attack) for attack in attacks.values()} == {"inconclusive"}
    assert "draws 'base.weight' at random" in attacks["cosine"].note


def test_a_trained_tensor_must_be_in_the_first_file(tmp_path):
    client = Client(tmp_path)
    del client.before["0.bias"]
    with pytest.raises(InputError, match=r"no tensor '0\.bias'"):
        loaded(client)


def arrays(state):
    return [own.numpy() for own in state.values()]


def as_flowers_parameters(state, path):
    """They hold the bytes of an .npy file for each array."""
    files = [io.BytesIO() for _ in state]
    for file, array in zip(files, arrays(state), strict=True):
        np.save(file, array)
    np.savez(path, SimpleNamespace(tensors=[file.getvalue() for file in files]))


PICKLES = {
    "state dict.pt": torch.save,
    "lightning.ckpt": lambda state, path: torch.save({"epoch": 3, "state_dict": state, "loops": {}}, path),
    "list.pkl": lambda state, path: path.write_bytes(pickle.dumps(arrays(state))),
    "ragged.npy": lambda state, path: np.save(path, np.array(arrays(state), dtype=object)),
    "flower.npz": as_flowers_parameters,
}


@pytest.mark.parametrize("name", PICKLES)
def test_a_pickle_is_refused_with_a_line_that_converts_it(tmp_path, monkeypatch, name):
    PICKLES[name](state := mlp().state_dict(), path := tmp_path / name)
    with pytest.raises(InputError, match="never loaded") as refusal:
        read_tensors(path)
    _, _, program, *files = shlex.split(str(refusal.value).splitlines()[-1])
    monkeypatch.setattr(sys, "argv", ["-c", *files])
    exec(program, {})
    converted = read_tensors(tmp_path / f"{name}.npz").values()
    assert all(torch.equal(own.float(), first) for own, first in zip(converted, state.values(), strict=True))


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "id"])
def test_an_index_is_no_input(tmp_path, index):
    (path := tmp_path / "table.csv").write_text(f"{index},a,b,y,member\n0,0.5,2,1,True\n1,1.5,4,0,False\n")
    assert read_candidates(path).x.tolist() == [[0.5, 2], [1.5, 4]]


def test_candidates_take_an_encoding_and_a_sheet(tmp_path):
    (path := tmp_path / "table.csv").write_text("a,y\n0.5,1\n1.5,0\n", encoding="cp500")
    assert read_candidates(path, encoding="cp500").x.tolist() == [[0.5], [1.5]]
    book = openpyxl.Workbook()
    for number, sheet in enumerate([book.active, book.create_sheet("second")]):
        for row in (["a", "y"], [number + 0.5, 1], [7, 0]):
            sheet.append(row)
    book.save(path := tmp_path / "book.xlsx")
    assert read_candidates(path, sheet="second").x.tolist() == [[1.5], [7]]


def test_points_beside_decimal_commas_are_not_taken_as_decimal(tmp_path):
    text, book = "dose;income;y\n0,5;7.419;1\n1,25;27.114;0\n", openpyxl.Workbook()
    for line in text.split():
        book.active.append(line.split(";"))
    book.save(tmp_path / "table.xlsx")
    (tmp_path / "table.csv").write_text(text)
    for name in ("table.csv", "table.xlsx"):
        with pytest.raises(InputError, match=r"'7\.419' could have a decimal mark or a thousands mark"):
            read_candidates(tmp_path / name)
