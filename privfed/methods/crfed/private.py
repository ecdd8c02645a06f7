"""Our private forms of CRFed."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privfed.engine.batches import Batch, Importance
from privfed.engine.cohort import Cohort, PerClient, clip_rows
from privfed.engine.federation import Federation
from privfed.engine.messages import Opaque
from privfed.engine.recipe import Models
from privfed.engine.schedule import LocalSGD, RecordSums, Schedule
from privfed.methods.base import Values
from privfed.methods.crfed import presets
from privfed.methods.crfed.algorithm import CrFed, mean_loss
from privfed.methods.crfed.clients import STATISTICS, Clients
from privfed.methods.crfed.guidance import Guidance
from privfed.methods.crfed.indicator import bounded_statistics, class_ratios
from privfed.methods.parts.histogram import HISTOGRAM, noisy_histogram
from privfed.methods.parts.server_step import Server
from privfed.methods.parts.sgd import UPDATE
from privfed.methods.parts.small_networks import normal

_KAPPA = 0.1
_LEAST_SPREAD = 0.05
_DRAWN_CLIENTS = 32


@dataclass(frozen=True)
class PrivateClients(Clients):
    """Clients who read their records only through releases, and keep their released `histograms` and mean σ*."""

    histograms: PerClient
    mean_sigmas: PerClient

    def report(self) -> Tensor:
        """Noisy sums of the bounded statistics, which the server turns into the plain ones, each in its range."""
        cohort, sizes = self.cohort, self.histograms[self.cohort].sum(1)
        sums = cohort.noisy_sum(STATISTICS, lambda b: bounded_statistics(*self._measure(b)), clip=3**0.5, size=3)
        first, second, third = (cohort.upload(STATISTICS, Opaque(sums)) / sizes[:, None]).T
        self.mean_sigmas[cohort] = sigma = (math.e * third).clamp(0.05, math.e)
        return torch.stack([2 * first.clamp(-1, 1), 5 * math.e * second.clamp(0, 1) * sizes, sigma * sizes, sizes], 1)

    def _gradient(self, sgd: LocalSGD, targets: Tensor | None) -> Callable[[Tensor, np.ndarray], Tensor]:
        """Uniform Poisson batches, with weights of at most 2 after clipping, or clipping would erase them."""
        counts, mean_sigmas = self.histograms[self.cohort], self.mean_sigmas[self.cohort]
        ratios = torch.ones_like(counts) if targets is None else class_ratios(targets, counts)

        def weigh(batch: Batch) -> Tensor:
            emphasis = self._emphasis(self._measure(batch)[1] / mean_sigmas[batch.clients, None])
            return ratios[batch.clients[:, None], batch.y] * emphasis

        return lambda weights, among: self.cohort.mean_gradient(
            weights, sgd.sample_rates, sgd.clip, weigh=Importance(weigh, cap=2), among=among
        )


class RecordCrFed(CrFed):
    """CRFed at record level: the class counts and the statistics are releases, and the training is DP-SGD."""

    levels = ("record",)

    def defaults(self, chosen: Any) -> Values:
        return presets.record_level(chosen, super().defaults(chosen))

    def check(self) -> None:
        if self.settings.harmoniser == "kde":
            raise self.voids("harmoniser", "with a kernel density, one record changes every other's weight")

    def schedule(self) -> Schedule:
        """A client pays as if it were selected in each of its rounds."""
        if self.settings.is_fedavg:
            return super().schedule()
        share = self.settings.statistics_share
        each_round = RecordSums(STATISTICS, share=share * 2 / 3), replace(self.sgd, share=1 - share)
        return replace(super().schedule(), each_round=each_round, besides=(RecordSums(HISTOGRAM, share=share / 3),))

    def run_guided(self, federation: Federation, clients_type: Callable[..., Clients] = PrivateClients) -> Models:
        everyone = federation.everyone()
        histograms = noisy_histogram(everyone).clamp(min=1)
        sizes = everyone.upload("size", Opaque(histograms.sum(1)))
        kept = {"histograms": PerClient(histograms), "mean_sigmas": PerClient(torch.ones_like(sizes))}
        return super().run_guided(federation, partial(clients_type, **kept))


class SentGuidance(Guidance):
    """Guidance for clients who work out their own targets, and so are sent what that takes."""

    def _copies(self, cohort: Cohort, name: str, value: Tensor) -> Tensor:
        return cohort.broadcast(name, Opaque(value))


class ClientCrFed(CrFed):
    """CRFed at client level: one release a round holds updates and statistics. Clients are guided by the last one."""

    levels = ("client",)

    def check(self) -> None:
        if self.settings.selection == "indicator":
            raise self.voids("selection", "clients must be sampled in secret and independently of their data")

    def run_guided(self, federation: Federation, clients_type: Callable[..., Clients] = Clients) -> Models:
        settings, guidance = self.settings, SentGuidance(federation, self.settings)
        server, moments = Server(settings, federation.initial_weights(), settings.rounds), None
        thresholds = server.weights.new_full((federation.count,), settings.threshold)
        federation.track(lambda: Models(server.model))
        for cohort in federation.rounds():
            clients = clients_type(federation, cohort, settings, *self.send_model(cohort, server.weights, thresholds))
            means = clients.bounded_means()
            indicators, factors, targets = 2 * means[:, 0], torch.ones_like(means[:, 0]), None
            if moments is not None:
                mean, spread = cohort.broadcast("indicator moments", Opaque(moments)).T
                factors = 0.5 + torch.sigmoid((indicators - mean) / spread) if settings.adaptive_rate else factors
                drawn = moments[:, :1] + moments[:, 1:] * normal(
                    federation.round_generator("population"), _DRAWN_CLIENTS
                )
                targets = guidance.targets(cohort, server.weights, drawn, indicators) if settings.has_targets else None
            change, (first, weighted_loss, weight, square) = self._release(clients, factors, targets, means)
            server.step(settings.server_learning_rate * change)
            moments = torch.stack(
                [2 * first, (2 * (square - first**2).clamp(min=0).sqrt()).clamp(min=_LEAST_SPREAD)], 1
            )
            if (federation.round + 1) % settings.threshold_every == 0:
                thresholds = mean_loss(5 * weighted_loss, weight.clamp(min=0.05 / math.e))
        return Models(server.model)

    @property
    def update_size(self) -> int:
        return self.facts.parameters + 4

    def _release(
        self, clients: Clients, factors: Tensor, targets: Tensor | None, means: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The noisy mean of the updates, and those of the four statistics, [4, federations]."""
        cohort, clip = clients.cohort, self.settings.clip
        update = cohort.hand_over(UPDATE, clients.update(self.sgd, factors, targets))
        bounded = cohort.hand_over(STATISTICS, Opaque(torch.cat([means, means[:, :1] ** 2], 1)))
        joined = torch.cat([clip_rows(update, clip), _KAPPA * clip * bounded], 1)
        released = cohort.noisy_mean(UPDATE, joined, clip * math.sqrt(1 + 4 * _KAPPA**2))
        return released[:, :-4], (released[:, -4:] / (_KAPPA * clip)).clamp(-1, 1).T


FORMS = (CrFed, RecordCrFed, ClientCrFed)
