"""DeSA (Huang et al., 2024). Both sound forms are ours."""

from privfed.methods.desa.method import Desa

__all__ = ["Desa"]
