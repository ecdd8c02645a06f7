"""CRFed's presets, plans and rounds."""

import math
from typing import Any

import torch
from torch import Tensor

from accounting import Plan
from privfed.engine.channel import Kind
from privfed.engine.cohort import GRADIENT, Cohort, clip_rows
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.selection import cohort_size, most_rounds_taken
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.crfed.clients import STATISTICS, Clients
from privfed.methods.crfed.guidance import Guidance
from privfed.methods.crfed.indicator import adaptive_rates, class_ratios
from privfed.methods.crfed.settings import CrFedSettings
from privfed.methods.parts import budget, defaults
from privfed.methods.parts.histogram import HISTOGRAM, noisy_histogram
from privfed.methods.parts.server_step import Server
from privfed.methods.parts.sgd import UPDATE
from privfed.methods.parts.small_networks import normal

_KAPPA, _LEAST_SPREAD, _DRAWN_CLIENTS = 0.1, 0.05, 32


class CrFed(FedAvg):
    """FedAvg whose clients sample their records by a loss indicator and a target mix of classes."""

    Settings = CrFedSettings
    settings: CrFedSettings
    sends = "weights, thresholds, loss statistics, target distributions, updates"
    learns_from_public_data = True
    cost = 4

    def defaults(self, chosen: Any) -> dict[str, Any]:
        values = super().defaults(chosen) | {"denoiser_steps": 3, "offline_steps": 150}
        if self.facts.level == "record" and not chosen.is_fedavg:
            # A steep indicator gives most records so little weight that the noise drowns them.
            values |= {"regulariser": 3.0, "threshold": 2.0, "statistics_share": 0.05}
            # Weights of about a half double the noise beside the signal: take twice the steps, of a quarter the length.
            values |= {
                "local_steps": 2 * values["local_steps"],
                "learning_rate": defaults.tidy(values["learning_rate"] / 4),
            }
        if chosen.preset == "paper":
            values |= {"rounds": 100, "participation": 1.0, "denoiser_steps": 30, "offline_steps": 500}
            values |= {"regulariser": 0.1, "threshold": 0.5, "statistics_share": 0.15}
            values |= {"learning_rate": 0.1, "local_steps": math.ceil(self.facts.mean_size / 16)}
            values |= {} if chosen.sample_rate else {"batch_size": 16, "sample_rate": None}
        return values

    def check(self) -> None:
        if self.facts.level == "record" and self.settings.harmoniser == "kde":
            raise self.voids("harmoniser", "with a kernel density, one record changes every other's weight")
        if self.facts.level == "client" and self.settings.selection == "indicator":
            raise self.voids("selection", "clients must be sampled in secret and independently of their data")

    def notes(self) -> list[str]:
        return [*super().notes(), "The harmoniser is our reconstruction."]

    def plans(self) -> list[Plan]:
        """At record level a client pays as if it were selected in each of its rounds."""
        facts, settings = self.facts, self.settings
        if facts.level == "client" or settings.is_fedavg:
            return super().plans()
        turns, share = (
            most_rounds_taken(settings.rounds, facts.clients, settings.participation),
            settings.statistics_share,
        )
        shared = (
            budget.stage(facts, HISTOGRAM, 1, 1, share / 3),
            budget.stage(facts, STATISTICS, 1, turns, share * 2 / 3),
        )
        steps = turns * settings.local_steps
        return [
            Plan((*shared, budget.stage(facts, GRADIENT, rate, steps, 1 - share))) for rate in self.sgd.sample_rates
        ]

    def run(self, federation: Federation) -> Models:
        if self.settings.is_fedavg:
            return super().run(federation)
        return (
            self._run_behind_an_aggregator(federation) if self.facts.level == "client" else self._run_openly(federation)
        )

    def _run_openly(self, federation: Federation) -> Models:
        """The server hears each client's statistics: exact without DP, and noisy at record level."""
        settings, guidance, weights = self.settings, Guidance(federation, self.settings), federation.initial_weights()
        thresholds, is_private = weights.new_full((federation.count,), settings.threshold), self.facts.level == "record"
        if is_private:
            everyone = federation.everyone()
            histograms = noisy_histogram(everyone).clamp(min=1)
            everyone.upload("size", Kind.STATISTICS, histograms.sum(1))
        server = Server(settings, weights, settings.rounds)
        for cohort in federation.rounds(settings.rounds, settings.participation):
            clients = self._clients(federation, cohort, weights, thresholds)
            told = cohort.upload(
                STATISTICS, Kind.STATISTICS, clients.noisy_statistics() if is_private else clients.statistics()
            )
            told = _in_plain_units(told, histograms[cohort.lanes].sum(1)) if is_private else told
            indicators = told[:, 0].reshape(federation.count, -1)
            targets = guidance.targets(cohort, weights, indicators, told[:, 0]) if settings.has_targets else None
            factors = adaptive_rates(indicators).flatten() if settings.adaptive_rate else torch.ones_like(told[:, 0])
            if (federation.round + 1) % settings.threshold_every == 0:
                thresholds = _threshold(*cohort.total(told[:, 1:3]).T)
            if settings.selection == "indicator":
                chosen = self._selected(federation, indicators)
                cohort, told, factors, targets = (
                    cohort.subset(chosen.numpy()),
                    told[chosen],
                    factors[chosen],
                    None if targets is None else targets[chosen],
                )
                clients = Clients(federation, cohort, settings, clients.start[chosen], clients.thresholds[chosen])
            cohort.tell("rate", Kind.STATISTICS, factors * settings.learning_rate)
            targets = None if targets is None else cohort.tell("target distribution", Kind.STATISTICS, targets)
            if is_private:
                own = histograms[cohort.lanes]
                ratios = torch.ones_like(own) if targets is None else class_ratios(targets, own)
                trained = clients.train_privately(self.sgd, factors, ratios, told[:, 2] / told[:, 3])
            else:
                trained = clients.train(self.sgd, factors, targets)
            updates, sizes = cohort.upload(UPDATE, Kind.UPDATE, trained - clients.start), told[:, 3:]
            weights = server.step(
                settings.server_learning_rate * cohort.total(updates * sizes) / cohort.total(sizes).clamp(min=1)
            )
        return Models(server.model)

    def _run_behind_an_aggregator(self, federation: Federation) -> Models:
        """One release a round holds the updates and the statistics. Clients guide themselves by the previous one."""
        settings, guidance, weights = self.settings, Guidance(federation, self.settings), federation.initial_weights()
        thresholds, moments = weights.new_full((federation.count,), settings.threshold), None
        server = Server(settings, weights, settings.rounds)
        for cohort in federation.rounds(settings.rounds, settings.participation):
            clients = self._clients(federation, cohort, weights, thresholds)
            means = clients.bounded_means()
            indicators, factors, targets = 2 * means[:, 0], torch.ones_like(means[:, 0]), None
            if moments is not None:
                mean, spread = cohort.broadcast("indicator moments", Kind.STATISTICS, moments).T
                factors = 0.5 + torch.sigmoid((indicators - mean) / spread) if settings.adaptive_rate else factors
                drawn = moments[:, :1] + moments[:, 1:] * normal(
                    federation.round_generator("population"), _DRAWN_CLIENTS
                )
                targets = guidance.targets(cohort, weights, drawn, indicators) if settings.has_targets else None
            update = cohort.upload(UPDATE, Kind.UPDATE, clients.train(self.sgd, factors, targets) - clients.start)
            bounded = cohort.upload(STATISTICS, Kind.STATISTICS, torch.cat([means, means[:, :1] ** 2], 1))
            joined = torch.cat([clip_rows(update, settings.clip), _KAPPA * settings.clip * bounded], 1)
            released = cohort.noisy_mean(UPDATE, joined, settings.clip * math.sqrt(1 + 4 * _KAPPA**2))
            weights = server.step(settings.server_learning_rate * released[:, :-4])
            first, weighted_loss, weight, square = (released[:, -4:] / (_KAPPA * settings.clip)).clamp(-1, 1).T
            moments = torch.stack(
                [2 * first, (2 * (square - first**2).clamp(min=0).sqrt()).clamp(min=_LEAST_SPREAD)], 1
            )
            if (federation.round + 1) % settings.threshold_every == 0:
                thresholds = _threshold(5 * weighted_loss, weight.clamp(min=0.05 / math.e))
        return Models(server.model)

    def _clients(self, federation: Federation, cohort: Cohort, weights: Tensor, thresholds: Tensor) -> Clients:
        start = cohort.broadcast("weights", Kind.WEIGHTS, weights)
        return Clients(
            federation, cohort, self.settings, start, cohort.broadcast("threshold", Kind.STATISTICS, thresholds)
        )

    def _selected(self, federation: Federation, indicators: Tensor) -> Tensor:
        """Positions in the cohort, drawn without replacement in proportion to exp(−Ī)."""
        count = indicators.shape[1]
        scores = torch.from_numpy(federation.round_generator("selection").gumbel(size=count)) - indicators
        places = scores.topk(cohort_size(count, self.settings.selected_share)).indices.sort().values
        return (places + count * torch.arange(len(places))[:, None]).flatten()


def _in_plain_units(sums: Tensor, sizes: Tensor) -> Tensor:
    """From noisy sums of the bounded statistics to the mean of I*, Σ σ*·l, Σ σ* and the size, each in its range."""
    first, second, third = (sums / sizes[:, None]).T
    mean_sigma = (math.e * third).clamp(0.05, math.e)
    return torch.stack([2 * first.clamp(-1, 1), 5 * math.e * second.clamp(0, 1) * sizes, mean_sigma * sizes, sizes], 1)


def _threshold(weighted_losses: Tensor, weights: Tensor) -> Tensor:
    return (weighted_losses / weights.clamp(min=1e-9)).clamp(0, 5)
