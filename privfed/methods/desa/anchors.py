"""Local synthesis, and the anchors that the clients agree on."""

import math

import torch
from torch import Tensor

from privfed.engine.channel import Kind
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.methods.desa.gossip import Graph
from privfed.methods.desa.settings import DesaSettings
from privfed.methods.parts.synthesis.mean_matching import ClassSizes, MeanMatching
from privfed.methods.parts.synthesis.sets import SYNTHETIC_SET, ImageOptimiser, SyntheticSets, starting_noise

ANCHORS = "anchors"
_SHARE_SCALE, _LARGEST_SIZE = 0.5, 1.5


def agree_on_anchors(federation: Federation, settings: DesaSettings, graph: Graph) -> Tensor:
    """Every client's copy, [clients, classes, ipc, …]."""
    everyone = federation.everyone()
    if federation.facts.level == "client":
        with federation.sample_clients(1) as cohort:
            released = _tamed(_noisy_anchors(federation, cohort, settings))
        return everyone.broadcast(ANCHORS, Kind.SYNTHETIC_SET, released.flatten(1, 2)).unflatten(1, released.shape[1:3])
    sizes = ClassSizes.release(federation, settings) if federation.facts.level == "record" else None
    sets = synthesise(federation, everyone, settings, sizes)
    counts = everyone.data.class_counts.to(sets.dtype) if sizes is None else sizes.weights
    is_weighted = settings.anchor_weights == "class-share" and (sizes is None or settings.histogram_share > 0)
    return average_sets(everyone, graph, sets, counts if is_weighted else None)


def synthesise(federation: Federation, cohort: Cohort, settings: DesaSettings, sizes: ClassSizes | None) -> Tensor:
    """[clients, classes, ipc, …]. Without `sizes`, the slots of a class that a client lacks stay as noise."""
    noise, network = starting_noise(federation, settings.ipc), federation.network_named(settings.synthesis_model)
    whole = noise[None].repeat_interleave(len(cohort), 0)
    if not len(cohort):
        return whole
    sets = (
        SyntheticSets.of_every_class(whole.clone())
        if sizes
        else SyntheticSets.of_held_classes(cohort, noise, settings.init)
    )
    matching = MeanMatching(federation, cohort, settings, network, with_logits=False, sizes=sizes)
    optimiser = ImageOptimiser(sets, settings, settings.matching_steps)
    for _ in federation.steps(settings.matching_steps):
        optimiser.step(matching.losses(sets, network.random_weights(federation.public_generator("networks"))))
    whole[sets.held.nonzero()[:, 0], sets.labels[sets.held]] = sets.x.detach()[sets.held]
    return whole


def average_sets(everyone: Cohort, graph: Graph, sets: Tensor, counts: Tensor | None) -> Tensor:
    """Slot by slot, weighted by `counts`. A class that no one holds falls back to equal weights."""

    def mean(values: Tensor) -> Tensor:
        return graph.average(everyone, SYNTHETIC_SET, Kind.SYNTHETIC_SET, values.flatten(1, 2)).view_as(sets)

    if counts is None:
        return mean(sets)
    totals = graph.average(everyone, "class counts", Kind.STATISTICS, counts.contiguous())
    is_held = totals * len(graph.links) > 0.5
    weights = _by_class(torch.where(is_held, counts / totals, 1), sets)
    if not graph.is_complete:
        return mean(weights * sets)
    everyone.share(SYNTHETIC_SET, Kind.SYNTHETIC_SET, sets.flatten(1, 2))
    together = (weights * sets).unflatten(0, (-1, len(graph.links)))
    return together.mean(1, keepdim=True).expand_as(together).flatten(0, 1)


def _noisy_anchors(federation: Federation, cohort: Cohort, settings: DesaSettings) -> Tensor:
    """One release. `anchor_clip` is in units of the length of one class's records, if their values are about ±1."""
    sets, facts = synthesise(federation, cohort, settings, None), federation.facts
    length = math.sqrt(sets.shape[2:].numel())
    cohort.upload(SYNTHETIC_SET, Kind.SYNTHETIC_SET, sets.flatten(1, 2))
    if settings.anchor_weights == "uniform":
        return cohort.noisy_mean(ANCHORS, sets, settings.anchor_clip * length * math.sqrt(facts.classes))
    shares = (cohort.data.class_counts / cohort.data.counts.clamp(min=1)[:, None]).to(sets.dtype)
    cohort.upload("class count shares", Kind.STATISTICS, shares)
    rows = torch.cat([sets.flatten(2), sets.new_full((*shares.shape, 1), _SHARE_SCALE * length)], 2)
    released = cohort.noisy_mean(ANCHORS, shares[..., None] * rows, settings.anchor_clip * length)
    noisy_shares = (released[..., -1:] / (_SHARE_SCALE * length)).clamp(min=0.25 / facts.classes)
    return (released[..., :-1] / noisy_shares).view(federation.count, *sets.shape[1:])


def _tamed(anchors: Tensor) -> Tensor:
    """With few clients the anchors are mostly noise, at a size on which training would diverge."""
    sizes = anchors.flatten(3).square().mean(3).sqrt()
    return anchors / (sizes / _LARGEST_SIZE).clamp(min=1).view(*sizes.shape, *[1] * (anchors.dim() - 3))


def _by_class(values: Tensor, like: Tensor) -> Tensor:
    return values.view(*values.shape, *[1] * (like.dim() - 2))
