"""Our private forms of FedDM."""

from dataclasses import replace

from privfed.engine.federation import Federation
from privfed.engine.messages import ClassCounts
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.methods.base import Values
from privfed.methods.feddm import presets
from privfed.methods.feddm.algorithm import FedDm
from privfed.methods.feddm.presets import FedDmSettings
from privfed.methods.parts.synthesis.mean_matching import ClassSizes, NoisyMeanMatching, histogram_sums, matching_sums
from privfed.methods.parts.synthesis.server import AggregatorTrains
from privfed.methods.parts.synthesis.sets import SyntheticSets, starting_noise


class RecordFedDm(FedDm):
    """FedDM at record level: the class means are noisy, and each client carries a set for every class."""

    levels = ("record",)

    def defaults(self, chosen: FedDmSettings) -> Values:
        return presets.record_level(self.facts, chosen)

    def schedule(self) -> Schedule:
        matching, histogram = matching_sums(self.settings, share=1), histogram_sums(self.settings, share=1)
        return replace(super().schedule(), each_round=(matching,), besides=histogram)

    def run(self, federation: Federation) -> Models:
        settings, weights = self.settings, federation.initial_weights()
        classes = ClassSizes.release(federation, settings)
        carried = federation.per_client(federation.for_server(starting_noise(federation, settings.ipc)))
        if settings.histogram_share:
            federation.everyone().upload("class counts", ClassCounts(classes.weights))
        federation.track(lambda: Models(weights))
        for cohort in federation.rounds():
            sizes = classes.sizes[cohort]
            matching = NoisyMeanMatching(
                federation, cohort, settings, federation.network, with_logits=True, sizes=sizes
            )
            sets = self.matched(matching, weights, SyntheticSets.of_every_class(carried[cohort]))
            carried[cohort] = sets.x
            weights = self.train_server(federation, cohort, weights, replace(sets, held=classes.present[cohort]))
        return Models(weights)


class ClientFedDm(AggregatorTrains, FedDm):
    """FedDM at client level: only the aggregator sees the sets, and its gradients on them are noisy."""

    def defaults(self, chosen: FedDmSettings) -> Values:
        return presets.client_level(self.facts, chosen)


FORMS = (FedDm, RecordFedDm, ClientFedDm)
