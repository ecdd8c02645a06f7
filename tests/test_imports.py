"""What import-linter's contracts can't see."""

import subprocess
import sys

import grimp


def test_no_import_circle_runs_through_a_package():
    """The contract compares the children of each package, and leaves out the package's own __init__.py."""
    graph = grimp.build_graph("accounting", "attacks", "privfed", "reports", cache_dir=None)
    packages = [module for module in graph.modules if graph.find_children(module)]
    imports = [(package, own) for package in packages for own in graph.find_modules_directly_imported_by(package)]
    assert [chain for package, own in imports if (chain := graph.find_shortest_chain(own, package))] == []


def test_help_loads_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "privfed", "--help"]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "privfed.cli.app" in loaded
    assert "torch" not in loaded
