"""Methods by name. A built-in method has one class for each form that its algorithm takes under privacy."""

import inspect

from privfed.engine.privacy import Level
from privfed.errors import InputError, unknown
from privfed.methods.base import Method, Variant
from privfed.methods.baselines import fedhe, fedir
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.baselines.fedgen import FedGen
from privfed.methods.baselines.fedgh import FedGh
from privfed.methods.baselines.fedmrl import FedMrl
from privfed.methods.baselines.fedprox import FedProx
from privfed.methods.baselines.local import ClientLocal, Local
from privfed.methods.baselines.pooled import ClientPooled, Pooled
from privfed.methods.baselines.public import PublicOnly
from privfed.methods.baselines.scaffold import ClientScaffold, Scaffold
from privfed.methods.crfed import private as crfed
from privfed.methods.desa import private as desa
from privfed.methods.feddistr import private as feddistr
from privfed.methods.feddm import private as feddm
from privfed.methods.fedl2g import private as fedl2g
from privfed.methods.fedlap import private as fedlap
from privfed.methods.prototypes import private as prototypes
from privfed.user_code import is_reference, load_object

Forms = tuple[type[Method], ...]
FORMS: dict[str, Forms] = {
    "fedavg": (FedAvg,),
    "fedprox": (FedProx,),
    "scaffold": (Scaffold, ClientScaffold),
    "local": (Local, ClientLocal),
    "pooled": (Pooled, ClientPooled),
    "desa": desa.FORMS,
    "fedlap": fedlap.FORMS,
    "feddm": feddm.FORMS,
    "fedl2g": fedl2g.FORMS,
    "fedproto": prototypes.FEDPROTO_FORMS,
    "feddistill": prototypes.FEDDISTILL_FORMS,
    "fedgh": (FedGh,),
    "fedgen": (FedGen,),
    "fedmrl": (FedMrl,),
    "feddistr": feddistr.FORMS,
    "crfed": crfed.FORMS,
    "fedhe": fedhe.FORMS,
    "fedir": fedir.FORMS,
}
METHODS = {name: forms[0] for name, forms in FORMS.items()}
PUBLIC = "public"


def forms_of(name: str) -> Forms:
    """Those of a built-in method, or FILE.py:CLASS. All forms of a method have the same settings."""
    if name in FORMS:
        return FORMS[name]
    if name == PUBLIC:
        return (PublicOnly,)
    if not is_reference(name):
        raise unknown("method", name, [*METHODS, "FILE.py:CLASS"])
    found = load_object("method", name)
    is_method = isinstance(found, type) and issubclass(found, Method) and not inspect.isabstract(found)
    if not is_method or (found.schedule is Method.schedule and found.plans is Method.plans):
        raise InputError(
            f"method: {name} must be a subclass of privfed.methods.Method that defines run, and schedule or plans"
        )
    return (found,)


def find_method(name: str, level: Level = "none", variant: Variant = "sound") -> type[Method]:
    """The method's form for this level and variant, or if it has none, its first."""
    forms = forms_of(name)
    return next((form for form in forms if _runs(form, level, variant)), forms[0])


def levels_of(name: str) -> list[Level]:
    """The privacy levels that a method runs at."""
    return list(dict.fromkeys(level for form in forms_of(name) for level in form.levels))


def variants_of(name: str) -> list[Variant]:
    """The variants that a method has."""
    return list(dict.fromkeys(variant for form in forms_of(name) for variant in form.variants))


def why_unsupported(name: str, level: Level, variant: Variant) -> str | None:
    """The end of a sentence that begins with the method's name, if it can't run so."""
    if variant not in variants_of(name):
        return f"has no {variant} variant"
    if level not in levels_of(name):
        return f"does not run at privacy level {level}"
    if not _runs(find_method(name, level, variant), level, variant):
        return f"has no {variant} variant at {level} level"
    return None


def _runs(form: type[Method], level: Level, variant: Variant) -> bool:
    return level in form.levels and variant in form.variants and (variant == "sound" or level in form.published_levels)
