"""Reconstructing records from gradients. A weight difference from plain SGD is minus a multiple of a gradient."""

from attacks.inversion.analytic import invert_linear_layer
from attacks.inversion.cosine import gradient_mismatch, invert_by_cosine
from attacks.inversion.exact import ExactBatch, invert_exactly
from attacks.inversion.first_layer import rectified_first_layer
from attacks.inversion.imprint import imprint_model, read_imprint
from attacks.inversion.labels import recover_labels
from attacks.inversion.matching import Reconstruction, match_by_cosine
from attacks.inversion.prior import NormalPrior, most_likely_records
from attacks.inversion.quality import psnr
from attacks.inversion.residuals import invert_without_targets
from attacks.inversion.tables import RowLayout, invert_table

__all__ = [
    "ExactBatch",
    "NormalPrior",
    "Reconstruction",
    "RowLayout",
    "gradient_mismatch",
    "imprint_model",
    "invert_by_cosine",
    "invert_exactly",
    "invert_linear_layer",
    "invert_table",
    "invert_without_targets",
    "match_by_cosine",
    "most_likely_records",
    "psnr",
    "read_imprint",
    "recover_labels",
    "rectified_first_layer",
]
