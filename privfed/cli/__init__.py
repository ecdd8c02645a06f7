"""The command line: a thin layer over the Python interface."""

from privfed.cli.app import main

__all__ = ["main"]
