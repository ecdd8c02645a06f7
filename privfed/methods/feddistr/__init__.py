"""FedDistr (Zhao et al., 2024). Its clustering, matching and sound forms are ours."""
