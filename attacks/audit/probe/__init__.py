"""Black-box checks of a private step or an aggregation that knows nothing of this library."""
