"""Rebuilding the records behind a recorded update."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from attacks import inversion
from attacks.inversion.matching import minimise
from attacks.inversion.surrogate import guide_relus
from privfed.devices import offloaded
from privfed.errors import ModelError
from privfed.models.faults import users_line
from privfed.threats.attack import NotApplicableError
from privfed.threats.reconstruction.exact import layer_to_read
from privfed.threats.recorded.batch_norm import noted_statistics
from privfed.threats.recorded.training import Weights, flat
from privfed.threats.recorded.update import Update

_RESTARTS, _TOTAL_VARIATION, _SHARE_FOR_LABELS = 2, 1e-4, 8
_TABLE_RESTARTS, _SHARE_FOR_TABLES, _SHARE_FOR_ROWS_LABELS = 8, 0.6, 4
_NO_COLUMNS = "It needs candidates that show columns of categories, as runs of inputs with a single 1 among zeros."
_FULL_RANK = (
    "The first layer's change has a higher rank than --records, as after noise, weight decay or Adam. Little noise "
    "does that, so it is no evidence of privacy."
)


@dataclass(frozen=True)
class Search:
    """A search's range of inputs, its length and its seed, and the `layout` of inputs that are a table's rows."""

    bounds: tuple[float, float]
    steps: int
    seed: int
    layout: inversion.RowLayout | None = None


@dataclass
class Rebuilt:
    """What the inversions of one update gave.

    Attributes:
        labels: The records' labels.
        records: By attack, [records, …].
        skipped: By attack, why it gave nothing.
        mismatch: How far the update of the searched records is from the real one, where 0 is the same.
        table_mismatch: The same for TabLeak's best restart.
        met_nan: Whether the search ever did.
        is_exact: Whether SPEAR's records passed its own check.
    """

    labels: Tensor
    records: dict[str, Tensor] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    mismatch: float = torch.inf
    table_mismatch: float = torch.inf
    met_nan: bool = False
    is_exact: bool = False


def rebuild(update: Update, search: Search, with_spear: bool = True) -> Rebuilt:
    """Run each inversion that applies."""
    found, shape = Rebuilt(update.label_guesses[0]), update.input_shape
    if not _is_smooth(update):
        found.skipped["cosine"] = "The model has no gradient in its inputs, as with tokens, so they can't be searched."
        return found
    if update.records == 1 and (layer := update.first_layer):
        found.records["analytic"] = inversion.invert_linear_layer(*layer).view(1, *shape)
    try:
        _add_cosine(found, update, search)
        if len(shape) == 1:
            _add_tableak(found, update, search)
    except ModelError as error:
        low, high = search.bounds
        raise ModelError(
            f"{error}. The search gave it inputs from {low:g} to {high:g}, which --value-range LOW HIGH sets"
        ) from error
    except RuntimeError as error:
        if users_line(error):
            raise
        found.skipped["cosine"] = f"The model could not be differentiated twice: {str(error)[:200]}"
    if update.records > 1 and with_spear:
        _add_spear(found, update, search)
    found.records = {name: x.nan_to_num(0).clamp(*search.bounds) for name, x in found.records.items()}
    return found


def _is_smooth(update: Update) -> bool:
    x = torch.zeros(2, *update.input_shape, requires_grad=True)
    with torch.enable_grad():
        return update.module(x).requires_grad


def _add_cosine(found: Rebuilt, update: Update, search: Search) -> None:
    """Where the labels are in doubt, a short search with each guess chooses."""
    (low, high), guesses = search.bounds, torch.stack(update.label_guesses)
    generator = torch.Generator().manual_seed(search.seed)
    noise = torch.randn(_RESTARTS, update.records, *update.input_shape, generator=generator)
    start = (low + high) / 2 + noise * (high - low) / 4
    if search.layout is not None and update.records > 1:
        guesses = torch.stack([*guesses, *update.counted_labels(search.layout.mean)]).unique(dim=0)
        rough = torch.rand(len(guesses), 1, *noise.shape[1:], generator=generator)
        tried = offloaded(_matched_rows, update, search.layout, guesses, rough, search.steps // _SHARE_FOR_ROWS_LABELS)
        found.labels = guesses[tried.matching_loss.argmin()]
    elif len(guesses) > 1:
        starts, steps = start[[0] * len(guesses)], search.steps // _SHARE_FOR_LABELS
        found.labels = guesses[
            offloaded(_matched, update, guesses, starts, search.bounds, steps).matching_loss.argmin()
        ]
    matched = offloaded(_matched, update, found.labels.expand(_RESTARTS, -1), start, search.bounds, search.steps)
    found.records["cosine"] = matched.inputs[matched.matching_loss.argmin()]
    found.mismatch, found.met_nan = float(matched.matching_loss.min()), bool(matched.met_nan.any())


def _add_tableak(found: Rebuilt, update: Update, search: Search) -> None:
    if search.layout is None:
        found.skipped["tableak"] = _NO_COLUMNS
        return
    generator, steps = torch.Generator().manual_seed(search.seed), round(_SHARE_FOR_TABLES * search.steps)
    noise = torch.rand(1, _TABLE_RESTARTS, update.records, *update.input_shape, generator=generator)
    matched = offloaded(_matched_rows, update, search.layout, found.labels[None], noise, steps)
    found.records["tableak"], found.table_mismatch = matched.inputs[0], float(matched.matching_loss[0])
    found.met_nan |= bool(matched.met_nan.any())


def _add_spear(found: Rebuilt, update: Update, search: Search) -> None:
    (low, high), generator = search.bounds, torch.Generator().manual_seed(search.seed)
    x = low + (high - low) * torch.rand(update.records, *update.input_shape, generator=generator)
    try:
        names = layer_to_read(update.module, update.change, x, update.records)
    except NotApplicableError as reason:
        found.skipped["spear"] = str(reason)
        return
    layer, change = ((own[names[0]], own[names[1]]) for own in (update.weights, update.change))
    read = inversion.invert_exactly(layer, change, update.records, search.seed)
    if read.is_low_rank:
        found.records["spear"] = read.inputs.view(x.shape)
        found.is_exact = read.agreement == 1 and len(read.inputs.unique(dim=0)) == update.records
    else:
        found.skipped["spear"] = _FULL_RANK


def _matched_rows(
    update: Update, layout: inversion.RowLayout, labels: Tensor, noise: Tensor, steps: int
) -> inversion.Reconstruction:
    one = mismatch_with(update)

    def mismatch(x: Tensor) -> Tensor:
        return torch.stack([one(*pair) for pair in zip(x, labels.repeat_interleave(noise.shape[1], 0), strict=True)])

    with torch.backends.cudnn.flags(enabled=False):
        return inversion.invert_table(mismatch, layout, labels, noise, steps)


def _matched(
    update: Update, labels: Tensor, start: Tensor, bounds: tuple[float, float], steps: int
) -> inversion.Reconstruction:
    one = mismatch_with(update)

    def mismatch(x: Tensor) -> Tensor:
        return torch.stack([one(*pair) for pair in zip(x, labels, strict=True)])

    is_image = len(update.input_shape) == 3 and min(update.input_shape[1:]) > 1
    with torch.backends.cudnn.flags(enabled=False):  # its recurrent layers have no second derivative
        return minimise(mismatch, start, bounds, steps, _TOTAL_VARIATION * is_image, 0.1 * (bounds[1] - bounds[0]))


def mismatch_with(update: Update) -> Callable[[Tensor, Tensor], Tensor]:
    """A function of records and their labels, which is 0 where training on them gives the update."""
    module = update.training.prepared(update.module)
    guide_relus(module)
    weights = {name: module.get_parameter(name).detach().requires_grad_() for name in update.change}
    distance = (_by_signs if update.training.optimizer == "adam" else _by_cosine)(update.change, weights)

    def mismatch(x: Tensor, y: Tensor) -> Tensor:
        with noted_statistics(module) as noted:
            total = distance(update.training.descent(module, weights, x, y))
        for name in (name for name in update.statistics if name in noted):
            shown, own = update.statistics[name], torch.stack(noted[name]).mean(0)
            total = total + (own - shown).square().sum() / shown.square().sum() / len(update.statistics)
        return total

    return mismatch


def _by_cosine(change: Weights, weights: Weights) -> Callable[[Weights], Tensor]:
    """1 − the cosine, apart from the direction of the weights, along which weight decay moves them."""
    decay = nn.functional.normalize(flat(weights).detach(), dim=0)
    observed = nn.functional.normalize(flat(change).double(), dim=0, eps=1e-300).float()
    observed = nn.functional.normalize(observed - (observed @ decay) * decay, dim=0)

    def distance(descent: Weights) -> Tensor:
        own = flat(descent)
        return 1 - own @ observed / (own - (own @ decay) * decay).norm().clamp(min=1e-20)

    return distance


def _by_signs(change: Weights, weights: Weights) -> Callable[[Weights], Tensor]:
    """Adam keeps little but each gradient's sign. This is the share of a descent that goes the wrong way."""
    signs = {name: own.sign() for name, own in change.items()}

    def distance(descent: Weights) -> Tensor:
        agreeing = ((own * signs[name]).sum() / own.abs().sum().clamp(min=1e-20) for name, own in descent.items())
        return 1 - torch.stack(list(agreeing)).mean()

    return distance
