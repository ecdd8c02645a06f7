"""Work on a device agrees with the CPU's: on a stand-in everywhere, and on a GPU where there is one."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch

from accounting.noise.on_device import DeviceNoise
from privfed import InputError, Study
from privfed.auditing.replay.checks import brief_audit
from privfed.devices import computing_on, device_named, on_current_device
from privfed.engine import simulation
from privfed.engine.simulation import run_stack, simulate
from privfed.experiment.planning import load_dataset, plan_cells
from privfed.experiment.utility import measure_utility
from privfed.methods import FedAvg, Kind, Models
from privfed.methods.parts.sgd import SgdMethod
from privfed.methods.registry import FORMS
from privfed.study.machines import device_for
from privfed.threats.campaign import Campaign
from reports.results import Cell
from tests.privfed.federations import holding, plain_recipe, records
from tests.privfed.stand_in import standing_in

MODELS = Path(__file__).parents[3] / "examples/models.py"
PAPERS = ("desa", "fedlap", "feddistr", "crfed", "fedl2g")
SIZES = (40, 40, 40)
BRIEF = {"rounds": 2, "samples": 40, "ipc": 2, "denoiser_width": 8, "pretraining_steps": 5, "augmentation": "full"}


@pytest.fixture(params=["stand-in", "cuda"])
def elsewhere(request):
    """A block in which computing happens on the device that it yields."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")

    @contextmanager
    def block():
        if request.param == "cuda":
            with computing_on(device := device_named("cuda")):
                yield device
        else:
            with standing_in() as (device, _):
                yield device

    return block


def briefly(form):
    steps = (key for key in form.Settings.model_fields if key.endswith(("_steps", "_epochs", "_rounds")))
    steps = [key for key in steps if not (key == "local_epochs" and issubclass(form, SgdMethod))]
    return dict.fromkeys(steps, 1) | {key: value for key, value in BRIEF.items() if key in form.Settings.model_fields}


def trained(form, level, count=1, **options):
    recipe = plain_recipe(form, level, variant=form.variants[0], noise=1, **briefly(form) | options)
    outcomes = simulate(recipe, on_current_device(records()), [holding(SIZES, seed) for seed in range(count)])
    return torch.stack([outcome.weights for outcome in outcomes])


FORMS_AND_LEVELS = [
    pytest.param(form, level, marks=[] if level == "record" and "sound" in form.variants else pytest.mark.sweep)
    for forms in FORMS.values()
    for form in forms
    for level in form.levels
]


@pytest.mark.parametrize(("form", "level"), FORMS_AND_LEVELS)
def test_a_method_stays_on_the_device_and_gives_the_cpus_weights(form, level, elsewhere):
    with elsewhere() as device:
        there = trained(form, level)
        assert (there.is_cpu, device.strays) == (False, 0)
        there = there.cpu()
    assert torch.allclose(there, trained(form, level), atol=2e-4)


@pytest.mark.parametrize("level", ["none", "record"])
@pytest.mark.parametrize("method", ["scaffold", pytest.param("crfed", marks=pytest.mark.sweep)])
def test_uneven_epochs_with_momentum_stay_on_the_device(method, level, elsewhere):
    def weights():
        sizes, settings = (3, 25, 12), {"local_epochs": 1, "batch_size": 10, "momentum": 0.5, "weight_decay": 0.01}
        recipe = plain_recipe(method, level, sizes, noise=1, rounds=2, **settings)
        return next(simulate(recipe, on_current_device(records()), [holding(sizes)])).weights

    with elsewhere() as device:
        there = weights()
        assert (there.is_cpu, device.strays) == (False, 0)
        there = there.cpu()
    assert torch.allclose(there, weights(), atol=2e-4)


class WrittenForTheCpu(FedAvg):
    def run(self, federation):
        weights, generator = federation.initial_weights(), torch.Generator().manual_seed(0)
        momentum, seen = torch.zeros(weights.shape), torch.zeros(len(SIZES))
        for cohort in federation.rounds(2):
            start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
            mask = torch.rand(start.shape[1], generator=generator) < 0.5
            updates = cohort.upload("update", Kind.UPDATE, (cohort.train(start, self.sgd) - start) * mask)
            seen[cohort.lanes] = updates.norm(dim=1)
            momentum += torch.from_numpy(np.median(updates.numpy(), axis=0)) + cohort.mean(updates) / seen.max()
            weights = torch.cat([weights, momentum]).sum(0, keepdim=True)
        return Models(weights.cpu())


def test_a_users_method_with_cpu_tensors_of_its_own_still_works(elsewhere):
    with elsewhere() as device:
        there = trained(WrittenForTheCpu, "record").cpu()
    assert device.strays
    assert torch.allclose(there, trained(WrittenForTheCpu, "record"), atol=1e-4)


def counted(federations=1, level="record", **settings):
    with standing_in() as (_, counts):
        recipe = plain_recipe("fedavg", level, model="mlp-wide", noise=1, **settings)
        outcomes = run_stack(recipe, on_current_device(records()), [holding(SIZES, n) for n in range(federations)])
    return counts, sum(outcome.bytes_sent for outcome in outcomes)


@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_fedavg_never_waits_and_sends_next_to_nothing_after_the_start(level):
    (short, few), (long, many) = (counted(level=level, rounds=rounds, local_steps=2) for rounds in (1, 3))
    assert long["waits"] == short["waits"] == 0
    assert 0 < long["bytes"] - short["bytes"] < 0.01 * (many - few)


def test_more_federations_take_no_more_operations():
    few, many = (counted(count, rounds=1, local_steps=1)[0] for count in (4, 64))
    assert many["operations"] <= few["operations"]


def test_a_stack_that_runs_out_of_memory_is_halved_and_gives_the_same(monkeypatch):
    tried, size = [], plain_recipe("fedavg").network.size

    def within_two(recipe, data, holdings):
        tried.append(len(holdings))
        if len(holdings) > 2:
            raise torch.cuda.OutOfMemoryError
        return run_stack(recipe, data, holdings)

    expected = trained(FedAvg, "none", count=5)
    monkeypatch.setattr("privfed.devices._ASSUMED_BYTES", 4 * 4 * len(SIZES) * size * simulation.COPIES_OF_THE_WEIGHTS)
    monkeypatch.setattr(simulation, "run_stack", within_two)
    with standing_in():
        assert torch.allclose(trained(FedAvg, "none", count=5).cpu(), expected, atol=1e-6)
    assert tried == [4, 2, 2, 1]


def attacked(method, **fields):
    study = Study(methods=method, repeats=1, clients=2, private_rows=80, **{"privacy": "none", **fields})
    dataset = load_dataset(study)
    with computing_on(None):
        cell = plan_cells(study, dataset, references=False, attacks=study.attacks)[0]
    campaign = Campaign(cell, shadows=4, settings=study.attack_settings)
    played, utility = [work(dataset) for work, _ in campaign.works()], measure_utility(cell, dataset)
    found = Cell(method=method, privacy="none", seed=0, clients=2, status="ok")
    return lambda: (campaign.record(found, dataset, played, []), found.attacks, utility.accuracy)[1:]


@pytest.mark.parametrize(
    ("method", "fields"),
    [
        ("fedavg", {"attacks": ["lira", "rmia", "local-models", "fedmia-cosine", "analytic", "labels", "classes"]}),
        pytest.param(
            "fedavg", {"model": f"{MODELS}:tanh_cnn", "privacy": "record", "attacks": "loss"}, marks=pytest.mark.sweep
        ),
        pytest.param("fedavg", {"attacks": ["cosine", "imprint", "trajectory"]}, marks=pytest.mark.sweep),
        *(pytest.param(method, {}, marks=pytest.mark.sweep) for method in ("desa", "fedlap", "feddistr", "fedl2g")),
    ],
)
def test_attacks_find_on_a_device_what_they_find_on_the_cpu(method, fields, elsewhere):
    fields = {"settings": briefly(FORMS[method][0]), **fields}
    with elsewhere():
        results = attacked(method, **fields)
    (there, accuracy), (here, expected) = results(), attacked(method, **fields)()
    assert accuracy == pytest.approx(expected, abs=0.01)
    assert [attack.name for attack in there] == [attack.name for attack in here] != []
    for one, other in zip(there, here, strict=True):
        assert (one.auc or 0) == pytest.approx(other.auc or 0, abs=0.03)
        assert min(one.psnr or 0, 35) == pytest.approx(min(other.psnr or 0, 35), abs=3)


def audited(method="fedavg", **fields):
    settings = briefly(FORMS[method][0])
    study = Study(methods=method, repeats=1, clients=2, private_rows=80, epsilons=3, settings=settings, **fields)
    dataset = load_dataset(study)
    with computing_on(None):
        cell = plan_cells(study, dataset, references=False)[0]
    return {check.name: check.verdict for check in brief_audit(cell, dataset).checks}


@pytest.mark.parametrize(
    "fields",
    [
        {"privacy": "client"},
        *(
            pytest.param({"privacy": "record", **fields}, marks=pytest.mark.sweep)
            for fields in [{}, {"model": "convnet-small"}, {"model": "resnet8"}, *({"method": m} for m in PAPERS)]
        ),
    ],
    ids=lambda fields: "-".join(fields.values()),
)
def test_an_audit_on_a_device_gives_the_cpus_verdicts(fields, elsewhere):
    with elsewhere():
        there = audited(**fields)
    assert there == audited(**fields)
    assert "refuted" not in there.values()


def test_an_audit_on_a_device_finds_a_fault_in_the_devices_own_noise(elsewhere, monkeypatch):
    fill = DeviceNoise.fill
    monkeypatch.setattr(DeviceNoise, "fill", lambda noise, out, deviations: fill(noise, out, 0.8 * deviations))
    with elsewhere():
        assert audited(privacy="client")["noise and sampling"] == "refuted"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.parametrize("command", [["run"], ["audit", "--method", "fedavg", "--privacy", "record", "--epsilon", "3"]])
def test_asking_for_a_missing_gpu_is_bad_input(command, cli, tmp_path):
    status, _, error = cli(*command, "--device", "cuda", "--out", tmp_path)
    assert (status, "no CUDA GPU" in error) == (2, True)


def test_auto_keeps_small_chains_on_the_cpu_and_a_model_that_cant_fit_is_refused(monkeypatch):
    def cells(**fields):
        study = Study(methods="fedavg", privacy="none", repeats=1, **fields)
        return plan_cells(study, load_dataset(study), references=False)

    monkeypatch.setattr("privfed.study.machines.gpu_bytes", lambda: 10**6)
    assert [device_for(name, cells()) for name in ("auto", "cuda", "cpu")] == ["cpu", "cuda", "cpu"]
    assert device_for("auto", cells(model="convnet-small")) == "auto"
    with pytest.raises(InputError, match=r"40 clients .* 0\.001 GB.* --device cpu"):
        device_for("cuda", cells(clients=40))
