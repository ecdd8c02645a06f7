"""Black-box checks of a private step or an aggregation, by putting in probes: extreme records or clients."""
