"""Noise processes, and the secret stream that they draw from. Neither needs torch."""
