"""The results format, and the figures, tables and page that are drawn from it."""

from reports.folder import ReportError, load, render
from reports.results import Results

__all__ = ["ReportError", "Results", "load", "render"]
