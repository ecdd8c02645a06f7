"""Arithmetic modulo 2^bits. A sum that wraps around costs accuracy and never privacy: it is post-processing."""

import numpy as np


def wrapped(values: np.ndarray, bits: int) -> np.ndarray:
    """Whole numbers modulo 2^bits, as a client sends them."""
    return values & (2**bits - 1)


def centred(values: np.ndarray, bits: int) -> np.ndarray:
    """The numbers from −2^(bits − 1) to 2^(bits − 1) − 1 that equal these modulo 2^bits."""
    half = 2 ** (bits - 1)
    return wrapped(values + half, bits) - half
