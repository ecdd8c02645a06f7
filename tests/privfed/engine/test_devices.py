"""Work on a device agrees with the CPU's.

Float64 stands in for a GPU on every machine: torch refuses to multiply it with a tensor that was left behind.
"""

from pathlib import Path

import pytest
import torch

from privfed import Study
from privfed.devices import Device, computing_on, device_named
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.methods.registry import METHODS
from privfed.threats.campaign import Campaign

MODELS = Path(__file__).parents[3] / "examples/models.py"


class Doubles(Device):
    sent = 0

    def send(self, tensor):
        Doubles.sent += 1
        return tensor.double() if tensor.is_floating_point() else tensor

    def fetch(self, tensor):
        return tensor.float() if tensor.is_floating_point() else tensor


@pytest.fixture(params=["stand-in", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    Doubles.sent = 0
    yield device_named("cuda") if request.param == "cuda" else Doubles("cpu")
    assert Doubles.sent or torch.cuda.max_memory_allocated()


def planned(method, **fields):
    study = Study(methods=method, repeats=1, **{"privacy": "none", "attacks": "loss", **fields})
    dataset = load_dataset(study)
    return plan_cells(study, dataset, references=False, attacks=study.attacks)[0], dataset


def played(cell, dataset):
    """What the first part of the cell's first game gives."""
    work, _ = Campaign(cell).works()[0]
    return work(dataset).value


@pytest.mark.parametrize("method", METHODS)
def test_a_users_model_goes_through_every_method_and_gives_the_same_on_a_device(method, device):
    shorter = {key: 2 for key in METHODS[method].Settings.model_fields if key.endswith(("_steps", "rounds"))}
    fields = {"model": f"{MODELS}:tanh_cnn", "privacy": "record", "epsilons": 8, "clients": 2, "test_share": 0.8}
    cell, dataset = planned(method, settings=shorter, **fields)
    (here,) = played(cell, dataset)[0].signals.values()
    with computing_on(device):
        (there,) = played(cell, dataset)[0].signals.values()
    assert there == pytest.approx(here, abs=0.02)


def test_inversion_works_on_a_device(device):
    wide = {"model": f"{MODELS}:mlp_512", "attacks": "warm-up", "settings": {"feature_width": 512, "warmup_rounds": 1}}
    with computing_on(device):
        attacks = played(*planned("fedavg", attacks="cosine")).results
        attacks += played(*planned("fedavg", attacks="imprint")).results
        attacks += played(*planned("fedl2g", **wide)).results[1:]
    assert [attack.psnr > attack.nearest_public.psnr + 3 for attack in attacks] == [True] * 3


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_asking_for_a_missing_gpu_is_bad_input(cli, tmp_path):
    status, _, error = cli("run", "--device", "cuda", "--out", tmp_path)
    assert (status, "no CUDA GPU" in error) == (2, True)
