"""A helper beside the audited file, with a cache of its own."""

FITTED = {}
