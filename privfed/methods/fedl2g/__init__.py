"""FedL2G (Zhang et al., 2024). The sound private forms are ours."""
