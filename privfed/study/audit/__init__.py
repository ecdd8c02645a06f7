"""From a privacy claim to its verdict."""
