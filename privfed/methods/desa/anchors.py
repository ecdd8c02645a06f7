"""Local synthesis, and the anchors that the clients agree on. Sets are [clients, classes, ipc, …]."""

import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ClassCounts, SyntheticSet
from privfed.methods.desa.gossip import Graph
from privfed.methods.desa.presets import DesaSettings
from privfed.methods.parts.synthesis.mean_matching import MeanMatching
from privfed.methods.parts.synthesis.sets import SYNTHETIC_SET, ImageOptimiser, SyntheticSets, starting_noise


def synthesise(federation: Federation, cohort: Cohort, settings: DesaSettings) -> Tensor:
    """Each client's set, from its raw records. The slots of a class that it lacks stay as noise."""
    noise, network = starting_noise(federation, settings.ipc), federation.network_named(settings.synthesis_model)
    whole = cohort.spread(federation.for_server(noise))
    if len(cohort):
        sets = SyntheticSets.of_held_classes(cohort, noise, settings.init)
        x = matched(MeanMatching(federation, cohort, settings, network, with_logits=False), sets)
        whole[sets.held.nonzero()[:, 0], sets.labels[sets.held]] = x[sets.held]
    return whole


def matched(matching: MeanMatching, sets: SyntheticSets) -> Tensor:
    """The sets' records after matching, under a fresh random network at each step."""
    federation, steps = matching.federation, matching.settings.matching_steps
    optimiser = ImageOptimiser(sets, matching.settings, steps)
    for _ in federation.steps(steps):
        optimiser.step(matching.losses(sets, matching.network.random_weights(federation.public_generator("networks"))))
    return sets.x.detach()


def average_sets(everyone: Cohort, graph: Graph, sets: Tensor, counts: Tensor | None) -> Tensor:
    """The mean of each slot, weighted by `counts`. A class that no one holds falls back to equal weights."""

    def mean(values: Tensor) -> Tensor:
        return graph.average(everyone, SYNTHETIC_SET, SyntheticSet(values.flatten(1, 2))).view_as(sets)

    if counts is None:
        return mean(sets)
    totals = graph.average(everyone, "class counts", ClassCounts(counts))
    is_held = totals * len(graph.links) > 0.5
    weights = torch.where(is_held, counts / totals, 1).view(*counts.shape, *[1] * (sets.dim() - 2))
    if not graph.is_complete:
        return mean(weights * sets)
    everyone.share(SYNTHETIC_SET, SyntheticSet(sets.flatten(1, 2)))
    return everyone.spread(everyone.together(weights * sets).mean(1))
