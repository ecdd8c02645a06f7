"""Sums of whole numbers modulo 2^bits, which is the form that a real secure sum needs."""
