"""Running a recipe on a list of federations, in stacks that fit the memory."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from accounting.ledger import Ledger
from privfed.devices import values_that_fit, within_memory
from privfed.engine.channel import Channel, Subscription
from privfed.engine.federation import Federation
from privfed.engine.holdings import Holding, Intervention, Records
from privfed.engine.messages import Payload
from privfed.engine.progress import Progress, Watch, Watcher
from privfed.engine.recipe import Recipe
from privfed.engine.schedule import Schedule
from privfed.engine.stack import Stack
from privfed.errors import InputError
from privfed.models.building import seeded_torch
from privfed.models.networks.network import Network

# Fixed, and not taken from the machine, because a stack's size shows in the last digits of its results.
_WEIGHTS_IN_A_STACK, _ROWS_IN_A_STACK = 2_500_000, 2**21
_LEAST_SHARE = 1 / 8  # a method may keep a state for the clients who sit a round out
_WEIGHTS_ON_A_DEVICE = 2**27  # more would be no faster
COPIES_OF_THE_WEIGHTS = 32
_TRIAL_ROUNDS = 4
_MANY_LANES = 2000
_WEIGHTS_OF_A_DEEP_MODEL = 2_000_000  # outside its largest tensor, which may be large for the input's sake alone


@dataclass(frozen=True)
class Outcome:
    """One federation's result. `weights` is [1, size], or [clients, size] for personal models.

    `from_clients` has the name and the type of payload of all that any client of its stack sent.
    """

    weights: Tensor
    personal: bool
    bytes_sent: int
    ledgers: tuple[Ledger, ...]
    networks: tuple[Network, ...]
    from_clients: tuple[tuple[str, type[Payload]], ...]
    rounds: int = 0

    def predict(self, model: int, x: Tensor) -> Tensor:
        """One model's logits, [records, classes], on the device of `x`."""
        network = self.networks[model % len(self.networks)]
        return network.predict(self.weights[model, : network.size], x.to(self.weights.device)).to(x.device)


def stack_capacity(recipe: Recipe) -> int:
    """How many federations train at once: what suits the cache on the CPU, and what fits on another device."""
    facts, device = recipe.algorithm.facts, recipe.network.initial_weights.device
    if recipe.mixes_federations:
        return 1
    if device.type == "cpu":
        weights = int(_WEIGHTS_IN_A_STACK / max(_LEAST_SHARE, _schedule(recipe).participation))
    else:
        weights = min(_WEIGHTS_ON_A_DEVICE, values_that_fit(device) // COPIES_OF_THE_WEIGHTS)
    return max(1, min(weights // (facts.clients * recipe.network.size), _ROWS_IN_A_STACK // sum(facts.sizes)))


def _schedule(recipe: Recipe) -> Schedule:
    try:
        return recipe.algorithm.schedule()
    except InputError:  # it writes its own plans
        return Schedule(rounds=0)


def mixes_federations(recipe: Callable[[], Recipe], records: Records, holdings: Sequence[Holding]) -> bool:
    """Whether the first of three holdings fares differently beside the second and beside the third, or fails there.

    A mean over the first axis is right for one federation. In a stack it would blend each target with its shadows, and
    make every attack look weak.
    """
    brief = Intervention(rounds=_TRIAL_ROUNDS, local_steps=1)
    try:
        one, other = (run_stack(recipe(), records, [holdings[0], own], intervention=brief)[0] for own in holdings[1:])
    except Exception:  # a fault of another kind shows again when it runs alone
        return True
    return not torch.allclose(one.weights, other.weights, rtol=1e-4, atol=1e-6, equal_nan=True)


def simulate(recipe: Recipe, records: Records, holdings: Sequence[Holding]) -> Iterator[Outcome]:
    """One outcome for each holding, in order."""
    done = 0

    def next_stack() -> list[Outcome]:
        return run_stack(recipe, records, holdings[done : done + stack_capacity(recipe)])

    while done < len(holdings):
        outcomes = within_memory(next_stack)
        done += len(outcomes)
        yield from outcomes


def run_stack(
    recipe: Recipe,
    records: Records,
    holdings: Sequence[Holding],
    subscriptions: Sequence[Subscription] = (),
    intervention: Intervention | None = None,
    watcher: Watcher | None = None,
) -> list[Outcome]:
    """Run the holdings as one stack. In the observers' messages, federation f is holdings[f].

    A `watcher` hears of the end of each round, and needs a stack of one federation.
    """
    _keep_freed_memory()
    facts, intervention = recipe.algorithm.facts, intervention or Intervention()
    channel = Channel(len(holdings), tuple(subscriptions))
    stack = Stack(records, holdings, facts.sizes, recipe.plans, intervention)
    stack.progress = Progress(watcher and Watch(watcher, channel, recipe.network, _schedule(recipe).rounds))
    federation, seed = Federation(recipe, facts, stack, channel), intervention.global_seed
    seed = holdings[0].streams.secret_word("dropout") if seed is None else seed
    with (
        seeded_torch(seed),
        _new_tensors_on(stack.device, recipe),
        _older_objects_unswept(len(holdings) * facts.clients),
    ):
        models = recipe.algorithm.run(federation)
    federation.publish(models)
    networks = models.networks or (recipe.network,)
    weights = models.weights.detach().view(len(holdings), -1, max(network.size for network in networks))
    shared = networks, tuple(channel.from_clients), stack.progress.rounds
    return [
        Outcome(own, models.personal, int(sent), tuple(party.ledger for party in parties), *shared)
        for own, sent, parties in zip(weights, channel.bytes_sent, stack.parties, strict=True)
    ]


def _new_tensors_on(device: torch.device, recipe: Recipe) -> AbstractContextManager[object]:
    """A built-in method makes its tensors on the device. A user's may count on the CPU, as for its own generator."""
    is_built_in = type(recipe.algorithm).__module__.startswith("privfed.")
    return device if is_built_in and device.type != "cpu" else nullcontext()


@contextmanager
def _older_objects_unswept(lanes: int) -> Iterator[None]:
    """Each step makes an account for each lane, which would have Python's collector walk all of torch's objects."""
    if lanes < _MANY_LANES:
        yield
        return
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _keep_freed_memory() -> None:
    """glibc returns freed memory to the system unless it has seen a larger block freed, so show it one.

    Otherwise each round faults its tensors' pages in again, which takes a tenth of the time.
    """
    np.empty(31 * 2**20, dtype=np.uint8)


def largest_curvature(network: Network, x: Tensor, y: Tensor) -> float:
    """The top eigenvalue of the loss's Hessian at the initial weights, by power iteration on finite differences."""
    x, y = x[None, : network.limits.units], y[None, : network.limits.units]
    factors = torch.full(y.shape, 1 / y.numel())

    def gradient(weights: Tensor) -> Tensor:
        with seeded_torch(0):
            return network.gradient_sum(weights[None], x, y, factors)[0]

    direction, step = gradient(network.initial_weights), 0.05
    is_deep = network.size - max(shape.numel() for shape in network.shapes.values()) > _WEIGHTS_OF_A_DEEP_MODEL
    for _ in range(4 if is_deep else 12):  # its gradients are dear, and four steps come within a tenth
        shift = step * nn.functional.normalize(direction, dim=0)
        direction = (gradient(network.initial_weights + shift) - gradient(network.initial_weights - shift)) / (2 * step)
    return float(direction.norm())
