"""Audits of whole programs."""
