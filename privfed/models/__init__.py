"""Classifiers by name or from a user's factory, and the check that their layers suit DP."""
