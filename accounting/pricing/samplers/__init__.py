"""Bounds on ε from both sides, with one module for each way of drawing batches."""
