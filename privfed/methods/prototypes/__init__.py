"""FedProto (Tan et al., 2022) and FedDistill (Jeong et al., 2018), after HtFLlib. The private forms are ours."""
