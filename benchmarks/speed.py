"""Time record-level federations through privfed's engine, and as a plain loop in the faster of Opacus's modes.

All sides use one thread and do the same work: 5 clients that take 2 steps a round. On a GPU, a stacked `vmap` is timed
too, the images are made up so that nothing is downloaded, and one round of FedLAP-DP's paper preset is added.
"""

import argparse
import json
import time
import timeit
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from opacus.grad_sample import GradSampleModule, GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch import Tensor, func, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from privfed import InputError, Study
from privfed.data.dataset import Dataset
from privfed.devices import Device, computing_on, device_named
from privfed.engine.holdings import Holding, Intervention, Records
from privfed.engine.recipe import Recipe
from privfed.engine.simulation import run_stack, simulate
from privfed.experiment.cells import PlannedCell, records_of
from privfed.experiment.planning import load_dataset, plan_cells

FEDLAP = "fedlap-round"
ON_THE_CPU = ("digits", "mlp", "cnn")


@dataclass(frozen=True)
class Case:
    """The last three are how many federations privfed runs in a turn on the CPU and on a GPU, and `vmap` on a GPU."""

    model: str
    rounds: int
    sample_rate: float
    on_cpu: int
    on_gpu: int
    in_vmap: int


CASES = {
    "digits": Case("mlp", 20, 0.25, 64, 1024, 256),
    "mlp": Case("mlp-wide", 20, 0.128, 4, 128, 8),
    "cnn": Case("convnet-small", 4, 0.128, 1, 32, 16),
    "convnet": Case("convnet", 4, 0.128, 1, 4, 2),
    "resnet8": Case("resnet8", 4, 0.128, 1, 4, 2),
}


@dataclass(frozen=True)
class Bench:
    """One case, with its model and records on the device."""

    cell: PlannedCell
    dataset: Dataset
    device: Device | None

    def placed(self) -> tuple[Recipe, Records]:
        with computing_on(self.device):
            return self.cell.recipe(), records_of(self.dataset)

    def holding(self, number: int) -> Holding:
        return Holding(self.dataset.splits.private, self.cell.partition.owners, self.cell.secrets("shadow", number))

    def clients(self) -> list[np.ndarray]:
        return [self.dataset.splits.private[self.cell.partition.owners == k] for k in range(self.cell.facts.clients)]


def with_privfed(bench: Bench, count: int) -> list[Tensor]:
    """The calls that train a study's shadows, with sampling, ledgers and the channel."""
    with computing_on(bench.device):
        return [outcome.weights[0] for outcome in simulate(*bench.placed(), list(map(bench.holding, range(count))))]


def with_opacus(mode: str, bench: Bench, count: int) -> list[Tensor]:
    """One wrapped model serves all clients and federations, so Opacus pays for no set-up inside the loop."""
    (recipe, records), settings = bench.placed(), bench.cell.settings
    module, data = recipe.network.module, [(records.x[rows], records.y[rows]) for rows in bench.clients()]
    parameters, clip = list(module.train().parameters()), settings["clip"]
    sgd, criterion = torch.optim.SGD(parameters, settings["learning_rate"]), nn.CrossEntropyLoss()
    noise = {"noise_multiplier": recipe.plans[0].stages[0].noise_multiplier, "max_grad_norm": clip}
    if mode == "hooks":
        model, optimizer = GradSampleModule(module), DPOptimizer(sgd, **noise, expected_batch_size=1)
    else:
        model = GradSampleModuleFastGradientClipping(module, max_grad_norm=clip)
        optimizer = DPOptimizerFastGradientClipping(sgd, **noise, expected_batch_size=1)
        criterion = DPLossFastGradientClipping(model, optimizer, criterion)
    results = []
    for _ in range(count):
        weights = recipe.network.initial_weights
        for _ in range(settings["rounds"]):
            averaged = torch.zeros_like(weights)
            for x, y in data:
                vector_to_parameters(weights.clone(), parameters)
                optimizer.expected_batch_size = settings["sample_rate"] * len(x)
                for _ in range(settings["local_steps"]):
                    batch = (torch.rand(len(x)) < settings["sample_rate"]).nonzero()[:, 0].to(x.device)
                    optimizer.zero_grad()
                    criterion(model(x[batch]), y[batch]).backward()
                    optimizer.step()
                averaged += parameters_to_vector(parameters).detach() * len(x) / len(bench.dataset.splits.private)
            weights = averaged
        results.append(weights)
    return results


def with_vmap(bench: Bench, count: int) -> list[Tensor]:
    """All clients of all federations at once, with every record's gradient built, and one generator for all noise."""
    (recipe, records), settings, clients = bench.placed(), bench.cell.settings, bench.clients()
    network, rate, clip = recipe.network, settings["sample_rate"], settings["clip"]
    rows = torch.from_numpy(np.stack([own[: min(map(len, clients))] for own in clients] * count)).to(records.x.device)

    def loss(named: dict[str, Tensor], x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(func.functional_call(network.module, named, (x[None],)), y[None])

    gradients_of = func.vmap(func.vmap(func.grad(loss), (None, 0, 0)))
    weights, deviation = network.initial_weights.repeat(count, 1), clip * recipe.plans[0].stages[0].noise_multiplier
    for _ in range(settings["rounds"]):
        own = weights.repeat_interleave(len(clients), 0)
        for _ in range(settings["local_steps"]):
            coins = torch.rand(rows.shape, device=rows.device) < rate
            mask, places = coins.float().topk(int(coins.sum(1).max()))
            batch = rows.gather(1, places)
            parts = gradients_of(network.unflatten(own), records.x[batch], records.y[batch]).values()
            norms = sum(part.flatten(2).norm(dim=2).square() for part in parts).sqrt()  # type: ignore[union-attr]
            factors = (mask * clip / norms.clamp(min=clip))[:, None]
            total = torch.cat([(factors @ part.flatten(2))[:, 0] for part in parts], 1)
            own = own - settings["learning_rate"] / (rate * rows.shape[1]) * (
                total + deviation * torch.randn_like(total)
            )
        weights = own.view(count, len(clients), -1).mean(1)
    return list(weights)


def timed(bench: Bench, work: Callable[[Bench, int], Any], count: int) -> tuple[float, Any]:
    """The seconds that each of `count` federations takes, and their weights."""
    started = time.perf_counter()
    models = work(bench, count)
    if bench.device is not None:
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / count, models


def accuracy(bench: Bench, models: list[Tensor]) -> float:
    (recipe, records), test = bench.placed(), bench.dataset.splits.test[:2000]
    hits = [recipe.network.predict(weights, records.x[test]).argmax(1) == records.y[test] for weights in models[:64]]
    return float(torch.stack(hits).float().mean())


def share_of_peak(cell: PlannedCell, seconds: float) -> float:
    """One federation's matrix products (forwards, back to the inputs, and to the weights) against one large one."""
    module, sizes, settings = cell.recipe().network.module, [], cell.settings
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.register_forward_hook(lambda own, _, output: sizes.append(output.numel() * own.weight[0].numel()))
    module(torch.zeros(1, *cell.facts.input_shape))
    records = sum(cell.facts.sizes) * settings["sample_rate"] * settings["rounds"] * settings["local_steps"]
    square = torch.randn(2048, 2048)
    peak = 2048**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))
    return records * (3 * sum(sizes) - sizes[0]) / seconds / peak


def images(device: Device | None) -> dict[str, Any]:
    """5,000 private images of 28 × 28: Fashion-MNIST's, or noisy copies of ten patterns."""
    if device is None:
        return {"data": "fashion-mnist", "private_rows": 5000}
    generator = np.random.default_rng(0)
    y, patterns = generator.integers(10, size=7200), np.kron(generator.random((10, 7, 7)), np.ones((4, 4)))
    return {"data": ((patterns[y] + generator.random((len(y), 28, 28))).astype(np.float32), y), "private_rows": 5000}


def bench_of(device: Device | None, **fields: Any) -> Bench:
    study = Study(privacy="record", epsilons=3, repeats=1, **fields)
    dataset = load_dataset(study)
    with computing_on(device):
        return Bench(plan_cells(study, dataset, references=False)[0], dataset, device)


def compare(name: str, device: Device | None) -> tuple[float, str]:
    """The ratio to Opacus, and a line with all the figures."""
    case, data = CASES[name], {} if name == "digits" else images(device)
    settings = {"rounds": case.rounds, "local_steps": 2, "sample_rate": case.sample_rate}
    bench = bench_of(device, methods="fedavg", model=case.model, settings=settings, **data)
    modes = {mode: partial(with_opacus, mode) for mode in ("hooks", "ghost")}
    faster = min(modes, key=lambda mode: min(timed(bench, modes[mode], 1)[0] for _ in range(2)))
    sides: dict[str, tuple[Callable[[Bench, int], Any], int]] = {
        "privfed": (with_privfed, case.on_gpu if device else case.on_cpu),
        f"Opacus ({faster})": (modes[faster], 4 if name == "digits" and not device else 1),
    }
    if device:
        sides["vmap"] = with_vmap, case.in_vmap
    # The sides take turns, and each is timed by its best, so that a busy machine slows none.
    turns = [[timed(bench, *side) for side in sides.values()] for _ in range(3 if device else 5)]
    seconds = [min(own for own, _ in side) for side in zip(*turns, strict=True)]
    scores = [accuracy(bench, [model for _, own in side for model in own]) for side in zip(*turns, strict=True)]
    figures = zip(sides, seconds, scores, strict=True)
    line = "; ".join(f"{side} {1000 * own:.3g} ms, accuracy {score:.3f}" for side, own, score in figures)
    if max(scores) - min(scores) > (0.02 if name == "digits" else 0.08):
        raise SystemExit(f"{name}: the sides did different work: {line}")
    ratio = seconds[1] / seconds[0]
    besides = (
        f"{seconds[2] / seconds[0]:.1f} times vmap"
        if device
        else f"{share_of_peak(bench.cell, seconds[0]):.0%} of the peak"
    )
    return ratio, f"{name}: {ratio:.1f} times Opacus, {besides}. For a federation: {line}"


def fedlap_round(device: Device | None) -> str:
    bench = bench_of(device, methods="fedlap", model="convnet", settings={"preset": "paper"}, **images(device))
    with computing_on(device):
        first_round = partial(run_stack, *bench.placed(), [bench.holding(0)], intervention=Intervention(rounds=1))
        return f"{FEDLAP}: {timed(bench, lambda *_: first_round(), 1)[0]:.1f} s at record level"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases", nargs="*", help=f"any of {', '.join([*CASES, FEDLAP])}; on the CPU by default the first three"
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--json", action="store_true", help="print each case's ratio to Opacus and nothing else")
    arguments = parser.parse_args()
    try:
        device = device_named(arguments.device)
    except InputError as error:
        parser.error(str(error))
    names = arguments.cases or ([*CASES, FEDLAP] if device else ON_THE_CPU)
    if unknown := set(names) - {*CASES, FEDLAP}:
        parser.error(f"unknown case {unknown.pop()!r}")
    warnings.filterwarnings("ignore", "Full backward hook")
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # as in privfed, so that all sides keep the same digits
    ratios = {}
    for name in names:
        if name != FEDLAP:
            ratios[name], line = compare(name, device)
        if not arguments.json:
            print(fedlap_round(device) if name == FEDLAP else line, flush=True)
    if arguments.json:
        print(json.dumps({name: round(ratio, 2) for name, ratio in ratios.items()}))


if __name__ == "__main__":
    main()
