"""FedDistr (Zhao et al., 2024). Its clustering, matching and sound forms are ours."""

from privfed.methods.feddistr.method import FedDistr

__all__ = ["FedDistr"]
