"""FedLAP-DP (Wang et al., 2024). The client-level form is ours."""
