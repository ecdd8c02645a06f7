"""Loading `FILE.py:NAME`. The file is the user's own code, and is executed."""

import hashlib
import importlib.util
import sys
from pathlib import Path
from typing import Any

from privfed.errors import InputError, unknown

# While a study runs: for each file that it names, where to run it from, and its text when the study began.
PINNED: dict[str, tuple[Path, bytes]] = {}


class LoadError(InputError):
    """The user's file exists, and raised when it was executed."""


def is_reference(text: str) -> bool:
    """Whether a name points into a Python file, and not to something built in."""
    return text.endswith(".py") or ".py:" in text


def rebase(reference: str, folder: Path) -> str:
    """The reference with its path made absolute from `folder`."""
    path, separator, name = reference.rpartition(":")
    return f"{(folder / Path(path).expanduser()).resolve()}:{name}" if separator else reference


def short_name(reference: str) -> str:
    """The NAME of `FILE.py:NAME`, or a built-in name as it is.

    Example:
        >>> short_name("examples/sign_sgd.py:SignSGD"), short_name("fedavg")
        ('SignSGD', 'fedavg')
    """
    return reference.rpartition(":")[2] if is_reference(reference) else reference


def load_object(field: str, reference: str) -> Any:
    """The object that `FILE.py:NAME` names. `field` is the key that gave the reference, for the errors."""
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"{field}: write {reference!r} as FILE.py:NAME")
    if file not in PINNED and not Path(file).is_file():
        raise InputError(f"{field}: there is no file {file}")
    path, source = PINNED.get(file) or (Path(file).resolve(), Path(file).read_bytes())
    # Named by its text, so that a long-lived worker never runs an outdated copy.
    module_name = f"privfed_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if module_name not in sys.modules:
        _execute(field, path, source, module_name)
    members = vars(sys.modules[module_name])
    if name not in members:
        own = [key for key, value in members.items() if getattr(value, "__module__", None) == module_name]
        raise unknown(f"{field} in {path.name}:", name, own)
    return members[name]


def _execute(field: str, path: Path, source: bytes, module_name: str) -> None:
    spec = importlib.util.spec_from_file_location(module_name, path)
    assert spec is not None
    module = sys.modules[module_name] = importlib.util.module_from_spec(spec)
    # Last on the path: the file may import its neighbours, and they can't shadow a library.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module_name]
        raise LoadError(f"{field}: {path.name} failed to load: {type(error).__name__}: {error}") from error
