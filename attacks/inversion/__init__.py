"""Reconstructing records from gradients. A weight difference from plain SGD is minus a multiple of a gradient."""

from attacks.inversion.analytic import invert_linear_layer
from attacks.inversion.cosine import Reconstruction, invert_by_cosine
from attacks.inversion.labels import recover_labels
from attacks.inversion.quality import psnr

__all__ = ["Reconstruction", "invert_by_cosine", "invert_linear_layer", "psnr", "recover_labels"]
