"""The one cell that a study leaves to train, and whether its model may be released."""

from privfed.errors import InputError
from privfed.experiment.cells import PlannedCell
from privfed.study.study import Study

_DEFAULTS = {"methods": ["fedavg"], "privacy": ["record"], "epsilons": [3.0]}
_FLAGS = {
    "methods": "--method",
    "privacy": "--privacy",
    "epsilons": "--epsilon",
    "variants": "--variant",
    "trust": "--trust",
}


def one_cell(study: Study) -> Study:
    """The study with one value for each choice. What it leaves open becomes FedAvg, at ε = 3 for each record."""
    if study.grid:
        raise InputError(
            "grid: settings that are tuned on private rows are outside the guarantee. "
            "Remove [grid], and give the settings to use in [settings]"
        )
    defaults = {key: value for key, value in _DEFAULTS.items() if key not in study.model_fields_set}
    study = study.model_copy(update={**defaults, "repeats": 1})
    if study.privacy == ["none"]:
        study = study.model_copy(update={"variants": ["sound"], "epsilons": study.epsilons[:1]})
    several = {flag: values for key, flag in _FLAGS.items() if len(values := getattr(study, key) or ()) > 1}
    if several:
        choices = ", and ".join(f"one {flag} of {', '.join(map(str, values))}" for flag, values in several.items())
        raise InputError(f"train makes one model, and this study has several cells. Give {choices}")
    if study.variants == ["published"]:
        raise InputError(
            "variant: the ε of a published variant is only claimed, so nothing protects its model. "
            "Use --variant sound, or --privacy none for a model without a guarantee"
        )
    return study.located()


def check_covered(cell: PlannedCell, personal: bool | None = None) -> None:
    """Refuse a model that is outside the cell's guarantee. `personal` is None until training shows which kind it is."""
    if cell.unsupported:
        raise InputError(f"method: {cell.unsupported} Choose another --method")
    kinds = (False, True) if personal is None else (personal,)
    if cell.facts.level != "none" and not any(cell.covers("final-model", kind) for kind in kinds):
        raise InputError(
            f"method: at {cell.facts.level} level, the guarantee of {cell.name} does not cover the models that it "
            "trains. Choose another --method or --privacy. With --privacy none, a model has no guarantee"
        )
