from dataclasses import replace

import pytest
import torch

import privfed
from privfed.engine.simulation import mixes_federations
from privfed.methods import FedAvg, Models, Opaque, RecordSums
from tests.privfed.federations import holding, named, recipe, records, run

BLENDS = """
from privfed.methods import FedAvg, Models, ModelWeights

class Blends(FedAvg):
    def run(self, federation):
        weights = federation.initial_weights()
        for cohort in federation.rounds():
            start = cohort.broadcast("weights", ModelWeights(weights))
            weights = weights + cohort.upload("update", cohort.update(start, self.sgd)).mean(0)
        return Models(weights)
"""


@pytest.mark.parametrize("level", ["none", "record", "client"])
def test_fedavg_keeps_federations_apart(level):
    assert not mixes_federations(lambda: recipe(level=level), records(), [holding(seed=seed) for seed in range(3)])


def test_a_mean_over_the_first_axis_does_not_weaken_the_attacks(tmp_path):
    (tmp_path / "own.py").write_text(BLENDS)
    fields = {"privacy": "none", "attacks": "loss", "references": False, "repeats": 1, "private_rows": 100}
    study = privfed.Study(methods=["fedavg", f"{tmp_path}/own.py:Blends"], settings={"rounds": 10}, **fields)
    ours, theirs = (cell.attacks[0].auc for cell in privfed.run(study, workers=1).cells)
    assert theirs == pytest.approx(ours, abs=0.005)
    assert ours > 0.6


class Counts(FedAvg):
    def schedule(self):
        return replace(super().schedule(), besides=(RecordSums("histogram"),))

    def run(self, federation):
        everyone = federation.everyone()
        sums = everyone.noisy_sum("histogram", lambda b: torch.ones(*b.y.shape, 1), clip=0.5, size=1, by_class=True)
        everyone.upload("histogram", Opaque(sums[..., 0]))
        return Models(federation.initial_weights())


@pytest.mark.parametrize("level", ["none", "client", "record"])
def test_a_noisy_sum_is_exact_where_clients_add_no_noise(level):
    (sent,) = named(run(recipe(Counts, level))[1], "histogram")
    exact = torch.stack([own.bincount(minlength=3) for own in records().y[:60].view(3, 20)]).float()
    assert torch.equal(sent.payload.values, exact) == (level != "record")
