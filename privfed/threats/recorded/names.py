"""Finding a model's tensors in a file, under the names that training libraries give them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from privfed.errors import InputError

# What Opacus, DataParallel, torch.compile, FSDP, checkpointing and PEFT put into a name.
_WRAPPERS = {"_module", "module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_WRAPPERS |= {"default", "modules_to_save", "base_layer"}
_UNTRAINED_COPY = re.compile(r"ema|average|teacher|target|global")

Name = tuple[str, ...]


def in_order(tensors: dict[str, Tensor]) -> list[Tensor] | None:
    """The tensors as Flower's list, if they are named arr_0, arr_1, … as numpy.savez does, or layer_0 and so on."""
    numbers = {
        int(found[1]): name for name in tensors if (found := re.fullmatch(r"(?:arr_|layer_|param_)?(\d+)", name))
    }
    return (
        [tensors[numbers[number]] for number in sorted(numbers)] if tensors and len(numbers) == len(tensors) else None
    )


def fitted(path: Path, tensors: dict[str, Tensor], module: nn.Module) -> tuple[dict[str, Tensor], list[str]]:
    """The file's tensors by the model's names, which may be only some, and the names of those outside the model."""
    state, listed = _state(module), in_order(tensors)
    outside: list[str] = []
    if listed is not None and not set(tensors) <= set(state):
        tensors = _from_list(path, listed, module)
    elif not set(tensors) <= set(state):
        tensors, outside = _renamed(path, tensors, list(state))
    for name, tensor in tensors.items():
        if name not in state:
            raise InputError(f"{path.name}: tensor {name!r} is not in the model. Check --model")
        if not _fits(tensor, state[name]):
            raise InputError(
                f"{path.name}: tensor {name!r} is shaped {tuple(tensor.shape)}, and the model's is "
                f"{tuple(state[name].shape)}. Check --model and the input shape"
            )
        if not tensor.double().isfinite().all():
            raise InputError(
                f"{path.name}: tensor {name!r} holds NaN or infinity. Give weights from before it diverged"
            )
    # Tied weights have several names, and a file may hold any one.
    held = {id(state[name]): tensor.reshape(state[name].shape) for name, tensor in tensors.items()}
    return {name: held[id(own)] for name, own in state.items() if id(own) in held}, outside


def lacks(path: Path, name: str) -> InputError:
    """The error for a tensor that neither the file nor the factory provides."""
    return InputError(
        f"{path.name} has no tensor {name!r}, which the model needs. Check --model. If it was not trained, let the "
        "factory load it"
    )


def _state(module: nn.Module) -> dict[str, Tensor]:
    return {name: own for name, own in module.state_dict(keep_vars=True).items() if isinstance(own, Tensor)}


def _fits(tensor: Tensor, own: Tensor) -> bool:
    return tensor.shape == own.shape or tensor.numel() == own.numel() == 1


def _from_list(path: Path, listed: list[Tensor], module: nn.Module) -> dict[str, Tensor]:
    state = _state(module)
    orders = list(_orders(module))
    for names in orders:
        if len(names) == len(listed) and all(map(_fits, listed, map(state.__getitem__, names))):
            return dict(zip(names, listed, strict=True))
    if len(listed) > len(state):
        raise InputError(
            f"{path.name}: array {len(state)} has no place in the model, whose last tensor is {list(state)[-1]!r}"
        )
    names = next((names for names in orders if len(names) == len(listed)), list(state))
    if len(listed) < len(names):
        raise lacks(path, names[len(listed)])
    return dict(zip(names, listed, strict=True))


def _orders(module: nn.Module) -> Iterator[list[str]]:
    """The lists that clients send: parameters, the whole state, or one without the frozen or local tensors."""
    state, parameters = list(_state(module)), dict(module.named_parameters())
    norms = {name for name, layer in module.named_modules() if isinstance(layer, _BatchNorm)}
    yield list(parameters)
    yield state
    yield [name for name, own in parameters.items() if own.requires_grad]
    yield [name for name in state if not name.endswith("num_batches_tracked")]
    yield [name for name in state if name.rpartition(".")[0] not in norms]
    yield [name for name in state if "lora" in name.casefold()]
    yield sorted(state)


def _renamed(path: Path, tensors: dict[str, Tensor], names: list[str]) -> tuple[dict[str, Tensor], list[str]]:
    """One side may hold the other as an attribute, as a LightningModule holds its network."""
    ours, theirs = {_plain(name): name for name in names}, {_plain(name): name for name in tensors}
    endings = defaultdict(list)
    for prefix, ending in _cuts(ours):
        endings[ending].append(prefix)
    votes = Counter((prefix, own) for prefix, ending in _cuts(theirs) for own in endings.get(ending, ()))
    # Taking a part of each side would pair any two layers.
    wholes = {prefix for prefix, count in Counter(prefix for prefix, _ in _cuts(ours)).items() if count == len(ours)}
    pairs = {pair: count for pair, count in votes.items() if not pair[0] or pair[1] in wholes}
    if not pairs:
        raise lacks(path, names[0])
    most = max(pairs.values())
    best = [pair for pair, count in pairs.items() if count == most]
    best = [pair for pair in best if not _UNTRAINED_COPY.search(".".join(pair[0]))] or best
    shortest = min(best, key=lambda pair: len(pair[0]) + len(pair[1]))
    if rivals := [pair for pair in best if any(a[: len(b)] != b for a, b in zip(pair, shortest, strict=True))]:
        first, second = (".".join(pair[0] or pair[1]) for pair in (shortest, rivals[0]))
        raise InputError(
            f"{path.name}: the tensors fit both as {first!r} and as {second!r}. Save the state dict of the trained "
            "model alone"
        )
    prefix, own = shortest
    inside = {name: own + plain[len(prefix) :] for plain, name in theirs.items() if plain[: len(prefix)] == prefix}
    renamed = {ours.get(plain, name): tensors[name] for name, plain in inside.items()}
    return renamed, [name for name in tensors if name not in inside]


def _plain(name: str) -> Name:
    return tuple(part for part in name.split(".") if part not in _WRAPPERS)


def _cuts(names: Iterable[Name]) -> Iterator[tuple[Name, Name]]:
    """Each way to cut a name in two. A wrapper's name is never a layer's number."""
    for name in names:
        for cut in range(len(name)):
            yield name[:cut], name[cut:]
            if name[cut].isdigit():
                break
