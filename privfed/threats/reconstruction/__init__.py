"""Attacks that recover records, labels or classes from messages."""
