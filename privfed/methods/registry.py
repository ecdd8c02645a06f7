"""Methods by name."""

import inspect

from privfed.errors import InputError, unknown
from privfed.methods.base import Method
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.baselines.fedprox import FedProx
from privfed.methods.baselines.local import Local
from privfed.methods.baselines.pooled import Pooled
from privfed.methods.baselines.public import PublicOnly
from privfed.methods.baselines.scaffold import Scaffold
from privfed.methods.crfed.method import CrFed
from privfed.methods.desa.method import Desa
from privfed.methods.feddistr.method import FedDistr
from privfed.methods.feddm import FedDm
from privfed.methods.fedlap import FedLap
from privfed.methods.guided.fedl2g import FedL2g
from privfed.methods.guided.prototypes import FedDistill, FedProto
from privfed.user_code import is_reference, load_object

METHODS: dict[str, type[Method]] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "scaffold": Scaffold,
    "local": Local,
    "pooled": Pooled,
    "desa": Desa,
    "fedlap": FedLap,
    "feddm": FedDm,
    "fedl2g": FedL2g,
    "fedproto": FedProto,
    "feddistill": FedDistill,
    "feddistr": FedDistr,
    "crfed": CrFed,
}
PUBLIC = "public"


def find_method(name: str) -> type[Method]:
    """A built-in method, or FILE.py:CLASS."""
    if name in METHODS:
        return METHODS[name]
    if name == PUBLIC:
        return PublicOnly
    if not is_reference(name):
        raise unknown("method", name, [*METHODS, "FILE.py:CLASS"])
    found = load_object("method", name)
    if not (isinstance(found, type) and issubclass(found, Method)) or inspect.isabstract(found):
        raise InputError(f"method: {name} must be a subclass of privfed.methods.Method that defines plans and run")
    return found
