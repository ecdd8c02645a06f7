"""FedLAP under DP: the authors' form at record level, and ours at client level."""

from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.methods.base import Values
from privfed.methods.fedlap import presets
from privfed.methods.fedlap.algorithm import FedLap
from privfed.methods.fedlap.presets import FedLapSettings
from privfed.methods.parts.synthesis.server import AggregatorTrains
from privfed.methods.parts.synthesis.sets import SyntheticSets, starting_noise


class _FixedRadius(FedLap):
    def check(self) -> None:
        super().check()
        if self.settings.radius_rule != "fixed":
            raise self.voids(
                "radius_rule", "a reported radius comes from the loss on raw records, so only 'fixed' is private"
            )


class RecordFedLap(_FixedRadius):
    """FedLAP-DP: the matched gradients are DP-SGD's, and each client carries a set for every class between rounds."""

    levels = ("record",)

    def defaults(self, chosen: FedLapSettings) -> Values:
        return presets.record_level(self.facts, chosen)

    def run(self, federation: Federation) -> Models:
        weights = federation.initial_weights()
        carried = federation.per_client(federation.for_server(starting_noise(federation, self.settings.ipc)))
        federation.track(lambda: Models(weights))
        for cohort in federation.rounds():
            weights, sets = self.one_round(federation, cohort, weights, SyntheticSets.of_every_class(carried[cohort]))
            carried[cohort] = sets.x
        return Models(weights)


class ClientFedLap(AggregatorTrains, _FixedRadius):
    """FedLAP at client level: only the aggregator sees the sets, and its gradients on them are noisy."""

    def defaults(self, chosen: FedLapSettings) -> Values:
        return presets.client_level(self.facts, chosen)


FORMS = (FedLap, RecordFedLap, ClientFedLap)
