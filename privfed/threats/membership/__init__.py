"""Attacks that ask whether a record or a client took part. The registry finds every attack in this folder."""
