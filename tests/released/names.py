"""The public names of a version, with their members and parameters.

`names.txt` is what this prints in a checkout of the first release, c8694cf: `PYTHONPATH=. python path/to/names.py`.
"""

import importlib
import inspect
import re
from pathlib import Path

PACKAGES = ("accounting", "attacks", "privfed", "reports")
# Methods are handed these, and never make one.
HANDED = ("Federation", "Cohort")


def parameters(value):
    """A callable's parameters without their types, and with None for every default. Empty for anything else."""
    if not callable(value):
        return ""
    try:
        own = inspect.signature(value).parameters.values()
    except ValueError:  # exceptions have none
        return ""
    bare = [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else None) for p in own]
    return str(inspect.Signature(bare))


def members(kind):
    """The public methods, fields and attributes that our own code gives a class."""
    found = set(getattr(kind, "model_fields", ()))
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] in PACKAGES:
            found |= {*vars(base), *inspect.get_annotations(base)}
            found |= set(re.findall(r"self\.(\w+)(?=(?:, self\.\w+)*(?:: [^=\n]+)? = )", inspect.getsource(base)))
    return sorted(name for name in found if not name.startswith(("_", "model_config", "model_post_init")))


def documented(page):
    """Each name in the table of docs/api.md, with its package."""
    package = ""
    for first, names in re.findall(r"^\| (?:`([\w.]+)` )?\|(.*?)\|", page, re.M):
        package = first or package
        yield from ((package, name) for name in re.findall(r"`(\w+)`", names))


def main():
    names = documented(Path("docs/api.md").read_text(encoding="utf-8"))
    for package, name in [*names, ("privfed.engine.cohort", "Cohort")]:
        value = getattr(importlib.import_module(package), name)
        is_made = name not in HANDED and not hasattr(value, "__members__")
        print(f"{package}:{name}{parameters(value) if is_made else ''}")
        for member in members(value) if inspect.isclass(value) else ():
            own = getattr(value, member, None)
            print(f"{package}:{name}.{member}{'' if inspect.isclass(own) else parameters(own)}")


if __name__ == "__main__":
    main()
