"""Attacks that ask whether a record or a client took part."""
