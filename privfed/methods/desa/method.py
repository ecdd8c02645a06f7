"""DeSA's presets, plans and rounds."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor

from accounting import Plan
from accounting.guarantee import Covered
from privfed.engine.channel import Kind
from privfed.engine.cohort import GRADIENT, Cohort
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models
from privfed.engine.selection import most_rounds_taken
from privfed.errors import InputError
from privfed.methods.desa.anchors import ANCHORS, agree_on_anchors
from privfed.methods.desa.gossip import Graph
from privfed.methods.desa.settings import DesaSettings
from privfed.methods.desa.training import Lesson
from privfed.methods.parts import budget, defaults
from privfed.methods.parts.personal import PersonalModels
from privfed.methods.parts.synthesis.mean_matching import private_stages
from privfed.methods.parts.synthesis.settings import SynthesisMethod
from privfed.models.networks.architectures import STUDY_MODEL

LOGITS = "logits"


class Desa(SynthesisMethod):
    """Peers agree once on synthetic anchors, and then teach their own models each other's logits on them."""

    Settings = DesaSettings
    settings: DesaSettings
    variants = ("sound", "published")
    published_levels = ("record",)
    sends = "synthetic sets, class counts, logits"
    controls: ClassVar = {"noise for anchors": {"matching_steps": 0, "init": "noise"}}

    def small(self, given: dict[str, Any]) -> dict[str, Any]:
        facts, is_crowd = self.facts, self.facts.is_crowd
        values = {
            **{
                "rounds": 4 if is_crowd else 20,
                "ipc": 2 if is_crowd else 20,
                "matching_steps": 30 if is_crowd else 100,
            },
            **{
                "image_rate": 0.6,
                "kd_weight": 3.0,
                "real_per_class": 32,
                "reg_weight": 0.01,
                "local_epochs": (6 if self.facts.mean_size < 32 else 2) if is_crowd else 1,
            },
            **{"learning_rate": defaults.tidy(defaults.plain_learning_rate(facts) / 2), "participation": 1.0},
            "batch_size": max(32, round(self.facts.mean_size / 20)),
        }
        if facts.level == "record":
            schedule = defaults.private_schedule(facts)
            values |= {
                "rounds": 12,
                "ipc": 10,
                "image_rate": 0.3,
                "histogram_share": self.affordable_histogram_share(),
                "anchor_share": 0.6,
            }
            values |= {"sample_rate": schedule.sample_rate, "local_steps": 2 * schedule.local_steps}
        if facts.level == "client":
            values |= {"anchor_share": 0.9, "anchor_clip": 0.5, "participation": 0.5}
        return values

    def paper(self, given: dict[str, Any]) -> dict[str, Any]:
        models = ["convnet", "alexnet"] if self.facts.has_images else ["mlp", "mlp-wide"]
        return {
            **{"rounds": 100, "ipc": 10 if self.facts.level == "record" else 50, "matching_steps": 1000},
            **{"image_rate": 1.0, "real_per_class": 256, "reg_weight": 1.0, "kd_weight": 1.0, "learning_rate": 0.01},
            **{"local_epochs": 1, "batch_size": 32, "architectures": models, "synthesis_model": models[0]},
        }

    def other_models(self) -> tuple[str, ...]:
        return tuple({*self.settings.architectures, self.settings.synthesis_model} - {STUDY_MODEL})

    def check(self) -> None:
        super().check()
        settings, clients = self.settings, self.facts.clients
        is_complete = Graph.of(settings.graph, clients).is_complete
        if self.facts.level == "client" and not (is_complete and settings.teacher == "mean"):
            raise self.voids("teacher" if is_complete else "graph", "a peer would see a single client's message")
        if self.facts.level != "client" and self._active < 2:
            raise InputError(
                f"participation: a teacher takes at least 2 active clients, and {settings.participation:g} of "
                f"{clients} is {self._active}. Raise participation or clients"
            )

    def plans(self) -> list[Plan]:
        facts, settings = self.facts, self.settings
        if facts.level == "client":
            logits = budget.stage(facts, LOGITS, settings.participation, settings.rounds, 1 - settings.anchor_share)
            return [Plan((budget.stage(facts, ANCHORS, 1, 1, settings.anchor_share), logits))]
        if self.variant == "published":
            return [Plan(private_stages(facts, settings, settings.matching_steps, share=1))] * facts.clients
        steps = most_rounds_taken(settings.rounds, facts.clients, self._active / facts.clients) * settings.local_steps
        training = budget.stage(facts, GRADIENT, settings.sample_rate, steps, 1 - settings.anchor_share)
        return [
            Plan((*private_stages(facts, settings, settings.matching_steps, settings.anchor_share), training))
        ] * facts.clients

    def covers(self) -> tuple[Covered, ...]:
        return ("releases",) if self.facts.level == "client" else ("messages", "personal-models")

    def trusted(self) -> tuple[str, ...]:
        return ("secure sum",) if self.facts.level == "client" else ()

    def notes(self) -> list[str]:
        if self.variant == "published":
            return ["The claimed ε is the anchors' alone. The logits come from models trained on raw records."]
        own = (
            "Secure sums are simulated. A client's data is hidden from the other clients' models, and not from its own."
        )
        return [own] if self.facts.level == "client" else []

    @property
    def _active(self) -> int:
        return math.floor(self.settings.participation * self.facts.clients + 1e-9)

    def run(self, federation: Federation) -> Models:
        settings, is_secure = self.settings, self.facts.level == "client"
        graph, models = Graph.of(settings.graph, self.facts.clients), PersonalModels(federation, settings.architectures)
        anchors = agree_on_anchors(federation, settings, graph).flatten(1, 2)
        for cohort in federation.rounds(
            settings.rounds, settings.participation if is_secure else self._active / self.facts.clients
        ):
            logits = anchors.new_zeros(len(cohort), anchors.shape[1], self.facts.classes)
            for group in models.groups(cohort):
                logits[group.places] = group.network.logits(group.weights, anchors[group.cohort.lanes])
            learners, teachers = (self._released_teachers if is_secure else self.teachers)(
                federation, graph, cohort, logits
            )
            for group in models.groups(learners):
                lesson = Lesson(
                    federation,
                    group.cohort,
                    settings,
                    group.network,
                    anchors[group.cohort.lanes],
                    teachers[group.places],
                )
                is_private = self.facts.level == "record" and self.variant == "sound"
                models.store(group, (lesson.train_privately if is_private else lesson.train)(group.weights))
        return models.result()

    def teachers(self, federation: Federation, graph: Graph, cohort: Cohort, logits: Tensor) -> tuple[Cohort, Tensor]:
        """The mean of the other active clients' logits. A client with no active neighbour keeps its own."""
        active = cohort.clients[cohort.federations == 0]
        if graph.is_complete or self.settings.teacher == "neighbours":
            cohort.share(LOGITS, Kind.LOGITS, logits, graph.links)
            heard = torch.from_numpy(graph.links[active][:, active]).to(logits.dtype)
            heard = heard + torch.diag(heard.sum(1) == 0)
            return cohort, (
                heard / heard.sum(1, keepdim=True) @ logits.view(federation.count, len(active), -1)
            ).view_as(logits)
        everyone = federation.everyone()
        relayed, taking_part = logits.new_zeros(len(everyone), *logits.shape[1:]), logits.new_zeros(len(everyone), 1, 1)
        relayed[cohort.lanes], taking_part[cohort.lanes] = logits, 1
        totals = graph.average(everyone, LOGITS, Kind.LOGITS, relayed)[cohort.lanes] * self.facts.clients
        if len(active) < self.facts.clients:
            counts = (
                graph.average(everyone, "taking part", Kind.STATISTICS, taking_part)[cohort.lanes] * self.facts.clients
            )
            return cohort, (totals - logits) / (counts - 1)
        return cohort, (totals - logits) / (len(active) - 1)

    def _released_teachers(
        self, federation: Federation, _: Graph, cohort: Cohort, logits: Tensor
    ) -> tuple[Cohort, Tensor]:
        """Centring each row saves norm, and leaves the softmax as it was. `logit_clip` bounds their typical size."""
        clip = self.settings.logit_clip * math.sqrt(logits.shape[1:].numel())
        cohort.upload(LOGITS, Kind.LOGITS, logits)
        released, everyone = (
            cohort.noisy_mean(LOGITS, logits - logits.mean(2, keepdim=True), clip),
            federation.everyone(),
        )
        return everyone, everyone.broadcast(LOGITS, Kind.LOGITS, released)
