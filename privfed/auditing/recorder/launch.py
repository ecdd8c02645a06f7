"""The file that the program's interpreter is started with: `python launch.py PLAN.json`."""

import importlib
import os
import sys
import types

NAME = "_privfed_recorder"


def main() -> None:
    """Load the recorder and the watcher as one private package, so that no name clashes with the program's."""
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("privfed's recorder needs Python 3.10 or later. Give another with --python.")
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [path for path in sys.path if os.path.realpath(path) != os.path.realpath(here)]
    try:
        importlib.import_module("numpy")
    except ImportError:
        sys.exit("privfed's recorder needs NumPy in the program's environment. Install it there.")
    package = sys.modules[NAME] = types.ModuleType(NAME)
    package.__path__ = [here, os.path.join(here, "..", "..", "..", "attacks", "audit")]
    importlib.import_module(NAME + ".run").main(sys.argv[1])


if __name__ == "__main__":
    main()
