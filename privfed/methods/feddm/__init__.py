"""FedDM (Xiong et al., 2023), after a third-party implementation. The private forms are ours."""
