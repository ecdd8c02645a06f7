"""Audits, which take a privacy claim to a verdict."""
