"""Time record-level federations through privfed's engine, and as a plain loop in the faster of Opacus's modes.

Both sides use one thread and do the same work: 5 clients that take 2 steps a round.
"""

import argparse
import json
import time
import timeit
import warnings

import torch
from opacus.grad_sample import GradSampleModule, GradSampleModuleFastGradientClipping
from opacus.optimizers import DPOptimizer, DPOptimizerFastGradientClipping
from opacus.utils.fast_gradient_clipping_utils import DPLossFastGradientClipping
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from privfed import Study
from privfed.data.dataset import Dataset
from privfed.engine.holdings import Holding
from privfed.engine.simulation import simulate
from privfed.experiment.cells import PlannedCell, records_of
from privfed.experiment.planning import load_dataset, plan_cells

TURNS = 5
FASHION = {"data": "fashion-mnist", "private_rows": 5000}
# The study, its rounds and sample rate, and how many federations each side runs in a turn.
CASES = {
    "digits": ({"model": "mlp"}, 20, 0.25, 64, 4),
    "mlp": ({"model": "mlp-wide", **FASHION}, 20, 0.128, 4, 1),
    "cnn": ({"model": "convnet-small", **FASHION}, 4, 0.128, 1, 1),
}


def with_privfed(cell: PlannedCell, dataset: Dataset, count: int) -> list[Tensor]:
    """The calls that train a study's shadows, with sampling, ledgers and the channel."""
    holdings = [Holding(dataset.splits.private, cell.partition.owners, cell.secrets("shadow", n)) for n in range(count)]
    return [outcome.weights[0] for outcome in simulate(cell.recipe(), records_of(dataset), holdings)]


def with_opacus(cell: PlannedCell, dataset: Dataset, count: int, mode: str) -> list[Tensor]:
    """One wrapped model serves all clients and federations, so Opacus pays for no set-up inside the loop."""
    network, records, settings = cell.recipe().network, records_of(dataset), cell.settings
    clients = [dataset.splits.private[cell.partition.owners == k] for k in range(cell.facts.clients)]
    data = [(records.x[rows], records.y[rows]) for rows in clients]
    parameters, clip = list(network.module.parameters()), settings["clip"]
    sgd, criterion = torch.optim.SGD(parameters, settings["learning_rate"]), nn.CrossEntropyLoss()
    noise = {"noise_multiplier": cell.plans[0].stages[0].noise_multiplier, "max_grad_norm": clip}
    if mode == "hooks":
        model, optimizer = GradSampleModule(network.module), DPOptimizer(sgd, **noise, expected_batch_size=1)
    else:
        model = GradSampleModuleFastGradientClipping(network.module, max_grad_norm=clip)
        optimizer = DPOptimizerFastGradientClipping(sgd, **noise, expected_batch_size=1)
        criterion = DPLossFastGradientClipping(model, optimizer, criterion)
    results = []
    for _ in range(count):
        weights = network.initial_weights
        for _ in range(settings["rounds"]):
            averaged = torch.zeros_like(weights)
            for x, y in data:
                vector_to_parameters(weights.clone(), parameters)
                optimizer.expected_batch_size = settings["sample_rate"] * len(x)
                for _ in range(settings["local_steps"]):
                    batch = torch.rand(len(x)) < settings["sample_rate"]
                    optimizer.zero_grad()
                    criterion(model(x[batch]), y[batch]).backward()
                    optimizer.step()
                averaged += parameters_to_vector(parameters).detach() * len(x) / len(dataset.splits.private)
            weights = averaged
        results.append(weights)
    return results


def accuracy(cell: PlannedCell, dataset: Dataset, models: list[Tensor]) -> float:
    network, records, test = cell.recipe().network, records_of(dataset), dataset.splits.test
    hits = [network.predict(weights, records.x[test]).argmax(1) == records.y[test] for weights in models]
    return float(torch.stack(hits).float().mean())


def operations(cell: PlannedCell) -> float:
    """Of one federation's matrix products: forwards, back to each layer's input, and to its weights."""
    module, sizes = cell.recipe().network.module, []
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.register_forward_hook(lambda own, _, output: sizes.append(output.numel() * own.weight[0].numel()))
    module(torch.zeros(1, *cell.facts.input_shape))
    settings = cell.settings
    records = sum(cell.facts.sizes) * settings["sample_rate"] * settings["rounds"] * settings["local_steps"]
    return 2 * records * (3 * sum(sizes) - sizes[0])


def peak() -> float:
    """Operations a second of torch's product of two large matrices."""
    square = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=5))


def compare(name: str) -> tuple[float, str]:
    fields, rounds, rate, our_count, their_count = CASES[name]
    settings = {"rounds": rounds, "local_steps": 2, "sample_rate": rate}
    study = Study(methods="fedavg", privacy="record", epsilons=3, repeats=1, settings=settings, **fields)
    dataset = load_dataset(study)
    cell = plan_cells(study, dataset)[0]

    def timed(mode: str, count: int) -> tuple[float, list[Tensor]]:
        started = time.perf_counter()
        models = with_privfed(cell, dataset, count) if mode == "privfed" else with_opacus(cell, dataset, count, mode)
        return (time.perf_counter() - started) / count, models

    for mode in ("privfed", "hooks", "ghost"):
        timed(mode, 1)
    faster = min(("hooks", "ghost"), key=lambda mode: timed(mode, their_count)[0])
    # The sides take turns, and each is timed by its best, so that a busy machine slows neither.
    turns = [(timed("privfed", our_count), timed(faster, their_count)) for _ in range(TURNS)]
    ours, theirs = min(own[0] for own, _ in turns), min(other[0] for _, other in turns)
    our_accuracy = accuracy(cell, dataset, turns[0][0][1])
    their_accuracy = accuracy(cell, dataset, [model for _, other in turns for model in other[1]])
    if abs(our_accuracy - their_accuracy) > (0.02 if our_count > 1 else 0.08):
        raise SystemExit(f"the two sides did different work: accuracy {our_accuracy:.3f} against {their_accuracy:.3f}")
    return theirs / ours, (
        f"{name}: {theirs / ours:.1f} times Opacus in {faster} mode ({1000 * ours:.1f} against {1000 * theirs:.1f} ms "
        f"a federation, accuracy {our_accuracy:.3f} and {their_accuracy:.3f}), "
        f"at {operations(cell) / ours / peak():.0%} of the matrix-product peak"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--json", action="store_true", help="print each case's ratio and nothing else")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "Full backward hook")
    torch.set_num_threads(1)
    found = {name: compare(name) for name in arguments.cases or CASES}
    ratios = json.dumps({name: round(ratio, 2) for name, (ratio, _) in found.items()})
    print(ratios if arguments.json else "\n".join(line for _, line in found.values()))


if __name__ == "__main__":
    main()
