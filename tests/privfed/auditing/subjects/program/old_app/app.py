"""A Flower app in the `client_fn` and `server_fn` form, whose clients clip, with or without SecAgg+."""

import numpy as np
from flwr.client import ClientApp, NumPyClient
from flwr.client.mod import fixedclipping_mod, secaggplus_mod
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import DifferentialPrivacyClientSideFixedClipping, FedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow


class Client(NumPyClient):
    def __init__(self, number):
        self.target = np.random.default_rng(number).normal(size=40)

    def fit(self, parameters, config):
        return [(parameters[0] + self.target) / 2], 50, {}


def by_setting(key, mod):
    return lambda message, context, call: (
        mod(message, context, call) if context.run_config[key] else call(message, context)
    )


def server_fn(context):
    inner = FedAvg(fraction_evaluate=0.0, initial_parameters=ndarrays_to_parameters([np.zeros(40)]))
    private = DifferentialPrivacyClientSideFixedClipping(inner, 4.0, 0.5, 5)
    return ServerAppComponents(strategy=private, config=ServerConfig(num_rounds=4))


mods = [by_setting("secure", secaggplus_mod), by_setting("clips", fixedclipping_mod)]
client = ClientApp(lambda context: Client(context.node_config["partition-id"]).to_client(), mods)
server = ServerApp()


@server.main()
def main(grid, context):
    if not context.run_config["secure"]:
        return ServerApp(server_fn=server_fn)(grid, context)
    parts = server_fn(context)
    workflow = DefaultWorkflow(fit_workflow=SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2))
    return workflow(grid, LegacyContext(context, config=parts.config, strategy=parts.strategy))
