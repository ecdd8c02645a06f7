"""DeSA as its authors give it without DP."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from accounting.guarantee import Covered
from privfed.engine.cohort import Cohort, PerClient
from privfed.engine.federation import Federation
from privfed.engine.messages import Logits, Opaque
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.errors import InputError
from privfed.methods.base import Values
from privfed.methods.desa import presets
from privfed.methods.desa.anchors import average_sets, synthesise
from privfed.methods.desa.draws import Draws
from privfed.methods.desa.gossip import Graph
from privfed.methods.desa.presets import DesaSettings
from privfed.methods.desa.training import Lesson
from privfed.methods.parts.synthesis.settings import SynthesisMethod
from privfed.models.networks.architectures import STUDY_MODEL

LOGITS = "logits"


class Desa(SynthesisMethod):
    """DeSA: peers agree once on synthetic anchors, and then teach their own models each other's logits on them.

    Reference: Huang et al., "Overcoming Data and Model Heterogeneities in Decentralized Federated Learning via
    Synthetic Anchors", 2024.
    """

    Settings = DesaSettings
    settings: DesaSettings
    sends = "synthetic sets, class counts, logits"
    ablations: ClassVar = {"noise for anchors": {"matching_steps": 0, "init": "noise"}}
    lesson_type: ClassVar[type[Lesson]] = Lesson

    def defaults(self, chosen: DesaSettings) -> Values:
        """The preset's values for clients that add no noise."""
        return presets.plain(self.facts, chosen)

    def feature_models(self) -> tuple[str, ...]:
        return tuple(self.settings.architectures)

    def other_models(self) -> tuple[str, ...]:
        """The clients' architectures, and that of the random networks."""
        return tuple({*self.settings.architectures, self.settings.synthesis_model} - {STUDY_MODEL})

    def check(self) -> None:
        """Raise InputError for settings, a graph or a participation that can't run."""
        super().check()
        self.check_peers(Graph.of(self.settings.graph, self.facts.clients))

    def check_peers(self, graph: Graph) -> None:
        """Raise InputError if the clients can't teach each other."""
        if self._active < 2:
            raise InputError(
                f"participation: a teacher takes at least 2 active clients, and {self.settings.participation:g} of "
                f"{self.facts.clients} is {self._active}. Raise participation or clients"
            )

    def covers(self) -> tuple[Covered, ...]:
        """The clients' own models take the place of a global one."""
        return self.facts.privacy.covers_with_personal_models

    def schedule(self) -> Schedule:
        """The rounds, each with ⌊participation × clients⌋ active clients."""
        return Schedule(self.settings.rounds, participation=self._active / self.facts.clients)

    def run(self, federation: Federation) -> Models:
        """Agree on the anchors. Then, each round: send logits on them, form teachers, train."""
        settings = self.settings
        graph, models = Graph.of(settings.graph, self.facts.clients), Draws(federation, settings).models()
        anchors = PerClient(self.anchors(federation, graph).flatten(1, 2))
        federation.track(models.result)
        for cohort in federation.rounds():
            own = anchors[cohort]
            logits = own.new_zeros(*own.shape[:2], self.facts.classes)
            for group in models.groups(cohort):
                logits[group.places] = group.network.logits(group.weights, own[group.places])
            learners, teachers = self.teachers(federation, graph, cohort, Logits(logits, on=own))
            for group in models.groups(learners):
                taught = (anchors[group.cohort], teachers[group.places])
                lesson = self.lesson_type(federation, group.cohort, settings, group.network, *taught)
                models.store(group, lesson.train(group.weights))
        return models.result()

    def anchors(self, federation: Federation, graph: Graph) -> Tensor:
        """Every client's copy of the anchors, [clients, classes, ipc, …]."""
        everyone = federation.everyone()
        sets = synthesise(federation, everyone, self.settings)
        is_weighted = self.settings.anchor_weights == "class-share"
        return average_sets(everyone, graph, sets, everyone.data.class_counts.to(sets.dtype) if is_weighted else None)

    def teachers(self, federation: Federation, graph: Graph, cohort: Cohort, own: Logits) -> tuple[Cohort, Tensor]:
        """Who learns, and from which logits: the other active clients' mean. A client with none keeps its own."""
        active, logits, clients = cohort.members, own.logits, self.facts.clients
        if graph.is_complete or self.settings.teacher == "neighbours":
            cohort.share(LOGITS, own, graph.links)
            heard = federation.tensor(graph.links[active][:, active], logits.dtype)
            heard = heard + torch.diag(heard.sum(1) == 0)
            return cohort, (heard / heard.sum(1, keepdim=True) @ cohort.together(logits.flatten(1))).view_as(logits)

        def among_all(values: Tensor) -> Tensor:
            """Clients who are not active relay zeros."""
            padded = federation.per_client(federation.for_server(torch.zeros_like(values[0])))
            padded[cohort] = values
            return padded.values

        everyone = federation.everyone()
        totals = PerClient(graph.average(everyone, LOGITS, own.mapped(among_all)))[cohort] * clients
        if len(active) == clients:
            return cohort, (totals - logits) / (clients - 1)
        shares = graph.average(everyone, "taking part", Opaque(among_all(logits.new_ones(len(cohort), 1, 1))))
        return cohort, (totals - logits) / (PerClient(shares)[cohort] * clients - 1)

    @property
    def _active(self) -> int:
        return math.floor(self.settings.participation * self.facts.clients + 1e-9)
