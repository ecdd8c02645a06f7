"""Attacks that rebuild records, labels or classes. The registry finds every attack in this folder."""
