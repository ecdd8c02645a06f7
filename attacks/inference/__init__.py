"""Inferring something hidden about a known record, and telling a leak from knowledge of the population."""

from attacks.inference.attribute import attribute_prior, likeliest_values
from attacks.inference.gap import Gap, member_gap
from attacks.inference.source import SourceEvidence

__all__ = ["Gap", "SourceEvidence", "attribute_prior", "likeliest_values", "member_gap"]
