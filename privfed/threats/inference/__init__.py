"""Attacks that infer something hidden about a known record."""
