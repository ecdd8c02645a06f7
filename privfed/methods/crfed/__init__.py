"""CRFed (Chen et al., 2024). The indicator is the authors'; the harmoniser and the private forms are ours."""
