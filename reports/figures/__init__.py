"""Figures that are fit for a paper: vector, with embedded fonts and colours that survive colour blindness."""
