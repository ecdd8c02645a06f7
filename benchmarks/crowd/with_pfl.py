"""The job in pfl. Run by compare.py, in an environment that has it."""

import sys
import time

import torch
import work
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data import FederatedDataset, get_user_sampler
from pfl.data.dataset import Dataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.model.pytorch import PyTorchModel
from pfl.privacy import CentrallyAppliedPrivacyMechanism, GaussianMechanism

data, module = work.load(sys.argv[1]), work.network()
module.loss = lambda x, y, **_: torch.nn.functional.cross_entropy(module(x), y)
module.metrics = lambda *_, **__: {}
clients = FederatedDataset(
    lambda client: Dataset((data["x"][client], data["y"][client])), get_user_sampler("random", range(work.CLIENTS))
)
noise = CentrallyAppliedPrivacyMechanism(GaussianMechanism(work.CLIP, float(data["noise_multiplier"])))
started = time.perf_counter()
FederatedAveraging().run(
    NNAlgorithmParams(work.ROUNDS, evaluation_frequency=10**6, train_cohort_size=work.COHORT, val_cohort_size=0),
    SimulatedBackend(clients, None, [noise]),
    PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), 1.0)),
    NNTrainHyperParams(local_learning_rate=work.RATE, local_num_epochs=work.LOCAL_STEPS, local_batch_size=None),
    NNEvalHyperParams(local_batch_size=None),
    send_metrics_to_platform=False,
)
work.answer(time.perf_counter() - started, module, data)
