"""Which code computes the results."""

import hashlib
import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

__version__ = "0.1.0"

_LIBRARIES = ("torch", "opacus", "dp-accounting", "numpy")


def versions() -> dict[str, str]:
    """The versions of privfed, Python and the libraries that results depend on."""
    libraries = {name: version(name) for name in _LIBRARIES}
    return {"privfed": __version__, "python": platform.python_version(), **libraries}


@cache
def code_version() -> str:
    """The source counts too, since a checkout changes while its version number does not."""
    root, digest = Path(__file__).parent.parent, hashlib.sha256()
    packages = (path for name in ("accounting", "attacks", "privfed") for path in sorted((root / name).rglob("*.py")))
    for path in (*packages, root / "reports/results.py", root / "reports/audits.py"):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"privfed {__version__} ({digest.hexdigest()[:12]}) with torch {version('torch').partition('+')[0]}"
