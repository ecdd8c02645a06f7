"""Which cells may train a model with batch norms: those without DP, whose method keeps the running statistics."""

from functools import cache
from typing import NamedTuple

from privfed.errors import InputError, ModelError
from privfed.experiment.cells import PlannedCell, build_network
from privfed.methods.base import Method
from privfed.models.building import build_model, layer_title
from privfed.models.checks import why_not_private
from privfed.models.norms import batch_norms
from privfed.tasks import Task
from privfed.user_code import is_reference, load_object, short_name

_BATCH_SETTINGS = ("batch_size", "quiz_size")


class Normed(NamedTuple):
    """A model with batch norms, the first of them, why DP refuses that, and the fewest rows that it trains on."""

    model: str
    layer: str
    why_not_private: str
    least_rows: int


def normed_models(method: Method, study_model: str) -> list[Normed]:
    """Those of the study's model and of the method's others that have batch norms."""
    shape, task = method.facts.input_shape, method.facts.task
    models = dict.fromkeys([study_model, *sorted(method.other_models())])
    found = (_normed(own, load_object("model", own) if is_reference(own) else None, shape, task) for own in models)
    return [own for own in found if own is not None]


def why_no_batch_norm(cell: PlannedCell, method: Method) -> str | None:
    """Why the method can't train the cell's batch norms. With DP, or batches that are all too small, it raises."""
    models = normed_models(method, cell.model)
    if not models:
        return None
    if cell.facts.level != "none":
        raise ModelError(f"architecture {models[0].model!r}: {models[0].why_not_private}")
    if not vars(type(method)).get("takes_batch_norm"):
        own = ", or if it trains only by cohort.train or cohort.update, give its class `takes_batch_norm = True`"
        return (
            f"{cell.name} does not run with batch norms, such as layer {models[0].layer} of {models[0].model!r}: its "
            "own training steps are not known to keep running statistics, or to take a batch's from its real rows "
            f"alone. Use a model with nn.GroupNorm{own * is_reference(cell.method)}."
        )
    for model in (model for model in models if model.least_rows > 1):
        for key in (key for key in _BATCH_SETTINGS if getattr(method.settings, key, None) == 1):
            raise InputError(f"{key}: the batch norms of {model.model!r} can't train on one row. Make it at least 2")
    return None


def batch_norm_notes(cell: PlannedCell, method: Method) -> list[str]:
    """What a reader should know of a cell that trains batch norms."""
    if not (models := normed_models(method, cell.model)):
        return []
    notes = ["Batch norms' running statistics count as weights. They can leak too, and no attack aims at them."]
    if any(model.least_rows > 1 for model in models):
        notes.append("A batch of one row has no variance for a batch norm, so it counts as an empty batch.")
    return notes


@cache
def _normed(model: str, factory: object, input_shape: tuple[int, ...], task: Task) -> Normed | None:
    """`factory` is part of the cache's key, so that an edited file is read again."""
    for name, layer in batch_norms(build_model(model, input_shape, task.output_size, 0)).items():
        least_rows = build_network(model, input_shape, task, 0).least_rows
        return Normed(short_name(model), layer_title(name, layer), why_not_private(name, layer), least_rows)
    return None
