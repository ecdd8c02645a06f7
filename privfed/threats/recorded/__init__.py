"""Attacks on one update from a run that privfed did not make."""
