"""FedDistr without DP."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from accounting.guarantee import Covered
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.holdings import Records
from privfed.engine.messages import Prompts
from privfed.engine.recipe import Models
from privfed.engine.schedule import Schedule
from privfed.errors import InputError
from privfed.methods.base import Levels, Method, Values
from privfed.methods.feddistr import presets
from privfed.methods.feddistr.alignment import aligned
from privfed.methods.feddistr.inversion import Inversion
from privfed.methods.feddistr.presets import TINY, FedDistrSettings
from privfed.methods.feddistr.stable_diffusion import StableDiffusionBackbone, load_checkpoint
from privfed.methods.feddistr.tiny import tiny_backbone
from privfed.methods.parts.small_networks import normal
from privfed.models.backbone import Backbone

PROMPTS = "prompts"
_PRETRAINING_RECORDS = 6000
_BATCH = 128
_NOISE_AROUND_MEANS = 0.5


class FedDistr(Method):
    """FedDistr: clients describe their clusters by prompts of a public diffusion model, and train on its samples.

    A pool is one federation's rows of [prompt, count, label].

    Reference: Zhao et al., "Disentangling Data Distribution for Federated Learning", 2024.
    """

    Settings = FedDistrSettings
    settings: FedDistrSettings
    levels: ClassVar[Levels] = ("none",)
    sends = "prompt embeddings with their labels and counts"
    learns_from_public_data = True
    needs_classes = True
    cost = 4
    ablations: ClassVar = {"no diffusion": {"generator": "mean"}, "null prompts": {"inversion_steps": 0}}

    def defaults(self, chosen: FedDistrSettings) -> Values:
        """The preset's values for clients that add no noise."""
        return presets.plain(chosen)

    def check(self) -> None:
        """Raise InputError for a checkpoint that can't be loaded, or can't take this data."""
        if self.settings.backbone != TINY:
            if not self.facts.has_images:
                raise InputError("backbone: a Stable Diffusion checkpoint needs images. Use 'tiny' for tables")
            load_checkpoint(self.settings.backbone)

    def notes(self) -> list[str]:
        """What a reader should know of the backbone."""
        if self.settings.backbone != TINY:
            return ["No ε covers the checkpoint's training data, which must hold no client's record."]
        stand_in = "Our tiny backbone stands in for the paper's Stable Diffusion. To use that, set backbone."
        return [stand_in] if self.settings.preset == "paper" else []

    def covers(self) -> tuple[Covered, ...]:
        """What is sent, and the classifiers, which learn from nothing else."""
        return *super().covers()[:1], "personal-models" if self.settings.own_samples else "global-model"

    def schedule(self) -> Schedule:
        """One round, with every client."""
        return Schedule(rounds=1)

    def prompt_model(self, records: Records) -> Backbone:
        """The tiny backbone, pretrained on the public rows, or the checkpoint."""
        rows, settings = records.public, self.settings
        public = records.x[rows[:: math.ceil(len(rows) / _PRETRAINING_RECORDS)]]
        if settings.backbone == TINY:
            return tiny_backbone(public, settings.denoiser_width, settings.pretraining_steps)
        return StableDiffusionBackbone(settings.backbone, public, settings.resolution)

    def run(self, federation: Federation) -> Models:
        """Pool the clients' prompts, send them back, and train classifiers on what they generate."""
        backbone = self.prompt_model(federation.public_split())
        for cohort in federation.rounds():
            pools = self.pools(federation, cohort, backbone)
            for clients, pool in zip(federation.everyone().apart(), pools, strict=True):
                rows = pool.expand(len(clients), -1, -1)
                clients.tell(PROMPTS, Prompts(rows[..., :-2], rows[..., -1].int(), rows[..., -2]))
        models = self.facts.clients if self.settings.own_samples else 1
        weights = [self._classifiers(federation, backbone, pools, model) for model in range(models)]
        return Models(torch.stack(weights, 1).flatten(0, 1), personal=self.settings.own_samples)

    def pools(self, federation: Federation, cohort: Cohort, backbone: Backbone) -> list[Tensor]:
        """Each federation's, from matching its clients' prompts, with the parallel set first."""
        sent, held = self.send_prompts(federation, cohort, backbone)
        distance = backbone.merge_distance if self.settings.merge_distance is None else self.settings.merge_distance
        rows, pools = self._labelled(sent), []
        for own, are_held in zip(cohort.together(rows), cohort.together(held), strict=True):
            uploads = (slots[kept].double().cpu().numpy() for slots, kept in zip(own, are_held, strict=True))
            pool, is_parallel = aligned(uploads, distance)
            pools.append(federation.tensor(pool[np.argsort(~is_parallel, kind="stable")]).view(-1, rows.shape[2]))
        return pools

    def send_prompts(self, federation: Federation, cohort: Cohort, backbone: Backbone) -> tuple[Tensor, Tensor]:
        """Upload the clients' prompts. Return rows of [prompt, count], and which of those slots are held."""
        inversion = Inversion(federation, cohort, backbone, self.settings, fixed_slots=False)
        counts = inversion.counts()
        prompts = inversion.means() if self.settings.generator == "mean" else inversion.prompts()
        prompts = self._disguised(cohort, backbone, prompts)
        cohort.upload_held(PROMPTS, Prompts(prompts, counts=counts).labelled(self.facts.classes), counts > 0)
        return torch.cat([prompts, counts[..., None]], 2), counts > 0

    def _disguised(self, cohort: Cohort, backbone: Backbone, prompts: Tensor) -> Tensor:
        return prompts

    def _labelled(self, rows: Tensor) -> Tensor:
        labels = (torch.arange(rows.shape[1]) // self.settings.clusters).to(rows.dtype)
        return torch.cat([rows, labels.expand(rows.shape[:2])[..., None]], 2)

    def _classifiers(self, federation: Federation, backbone: Backbone, pools: list[Tensor], model: int) -> Tensor:
        """Trained on generated records alone, in proportion to the counts. With no prompt there are none."""
        settings, generator = self.settings, federation.round_generator(f"generation {model}")
        weights, usable = federation.initial_weights(), [index for index, pool in enumerate(pools) if len(pool)]
        if not usable:
            return weights
        noise, places = (
            normal(generator, settings.samples, backbone.latent_size),
            (torch.arange(settings.samples) + 0.5) / settings.samples,
        )
        records, labels = [], []
        for pool in (pools[index] for index in usable):
            rows = pool[torch.searchsorted(pool[:, -2].cumsum(0), places * pool[:, -2].sum()).clamp(max=len(pool) - 1)]
            labels.append(rows[:, -1].long())
            if settings.generator == "mean":
                records.append(backbone.decode(rows[:, :-2] + _NOISE_AROUND_MEANS * noise))
            else:
                records.append(
                    backbone.sample(
                        rows[:, :-2], noise, len(federation.steps(settings.sampling_steps)), settings.guidance
                    )
                )
        x, y, trained = torch.stack(records), torch.stack(labels), weights[usable]
        optimiser, factors = (
            torch.optim.Adam([trained], settings.learning_rate, fused=True),
            x.new_full((len(x), _BATCH), 1 / _BATCH),
        )
        for _ in federation.steps(settings.classifier_steps):
            batch = generator.integers(settings.samples, size=_BATCH)
            trained.grad = federation.network.gradient_sum(trained, x[:, batch], y[:, batch], factors).clone()
            optimiser.step()
        weights[usable] = trained
        return weights
