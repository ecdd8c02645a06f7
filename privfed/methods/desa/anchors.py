"""Local synthesis, and the anchors that the clients agree on. Sets are [clients, classes, ipc, …]."""

from dataclasses import replace

import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import ClassCounts, SyntheticSet
from privfed.methods.desa.draws import Draws
from privfed.methods.desa.gossip import Graph
from privfed.methods.desa.presets import DesaSettings
from privfed.methods.parts.synthesis.mean_matching import MeanMatching
from privfed.methods.parts.synthesis.sets import SYNTHETIC_SET, ImageOptimiser, SyntheticSets


def synthesise(federation: Federation, cohort: Cohort, settings: DesaSettings) -> Tensor:
    """Each client's set, from its raw records. The slots of a class that it lacks stay as noise."""
    draws, network = Draws(federation, settings), federation.network_named(settings.synthesis_model)
    whole = draws.noise(cohort)
    if len(cohort):
        sets = SyntheticSets.of_held_classes(cohort, whole[0], settings.init)
        if settings.init == "noise":
            sets = replace(sets, x=whole[torch.arange(len(whole))[:, None], sets.labels])
        x = matched(MeanMatching(federation, cohort, settings, network, with_logits=False), sets, draws)
        whole[sets.held.nonzero()[:, 0], sets.labels[sets.held]] = x[sets.held]
    return whole


def matched(matching: MeanMatching, sets: SyntheticSets, draws: Draws) -> Tensor:
    """The sets' records after matching, under a fresh random network at each step."""
    federation, steps = matching.federation, matching.settings.matching_steps
    optimiser = ImageOptimiser(sets, matching.settings, steps)
    for _ in federation.steps(steps):
        optimiser.step(matching.losses(sets, draws.networks(matching.cohort, matching.network)))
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
