"""Black-box checks of a private step or an aggregation that knows nothing of this library."""

from attacks.audit.probe.audit import probe_aggregate, probe_step

__all__ = ["probe_aggregate", "probe_step"]
