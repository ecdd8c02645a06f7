"""Evaluate the privacy of federated learning: `privfed.run(privfed.Study(data="digits"))`."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privfed.version import __version__ as __version__

if TYPE_CHECKING:
    from privfed.auditing.claims import Claim
    from privfed.auditing.runner import audit
    from privfed.errors import InputError
    from privfed.release.model import load_model
    from privfed.release.training import train
    from privfed.study.runner import run
    from privfed.study.study import Study
    from privfed.threats.recorded.runner import attack

__all__ = ["Claim", "InputError", "Study", "attack", "audit", "load_model", "run", "train"]

_HOMES = {
    "Claim": "auditing.claims",
    "InputError": "errors",
    "attack": "threats.recorded.runner",
    "audit": "auditing.runner",
    "Study": "study.study",
    "run": "study.runner",
    "train": "release.training",
    "load_model": "release.model",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the commands that need no torch start quickly."""
    if name in _HOMES:
        return getattr(import_module(f"privfed.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'privfed' has no attribute {name!r}")


def _refuse_shadowed_packages() -> None:
    home = Path(__file__).resolve().parent.parent
    for name in ("accounting", "attacks", "reports"):
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() != (home / name / "__init__.py").resolve():
            raise ImportError(
                f"{spec.origin} shadows privfed's own top-level package {name!r}. "
                f"Rename it, or run from a folder that has no module called {name!r}."
            )


_refuse_shadowed_packages()
