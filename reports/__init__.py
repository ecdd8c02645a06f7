"""The results format, and the figures, tables and page that are drawn from it."""

from reports.audits import Audit
from reports.folder import ReportError, load, load_audit, render, render_audit
from reports.results import Results

__all__ = ["Audit", "ReportError", "Results", "load", "load_audit", "render", "render_audit"]
