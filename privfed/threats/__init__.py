"""Attacks on a cell, and the games in which they are played."""
