"""FedDistr's presets, plans and its one round."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from accounting import Plan, Release, Stage
from accounting.guarantee import Covered
from privfed.engine.channel import Kind
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.recipe import Models, Records
from privfed.errors import InputError
from privfed.methods.base import Method
from privfed.methods.feddistr.alignment import aligned
from privfed.methods.feddistr.inversion import COUNTS, PROMPT_GRADIENT, Inversion
from privfed.methods.feddistr.settings import TINY, FedDistrSettings
from privfed.methods.feddistr.stable_diffusion import StableDiffusionBackbone, load_checkpoint
from privfed.methods.feddistr.tiny import tiny_backbone
from privfed.methods.parts.norms import within_norm
from privfed.methods.parts.small_networks import normal
from privfed.models.backbone import Backbone

PROMPTS = "prompts"
_PRETRAINING_RECORDS, _BATCH, _CONTROL_NOISE = 6000, 128, 0.5


class FedDistr(Method):
    """Clients describe their clusters by prompts of a public diffusion model, and train on what those generate."""

    Settings = FedDistrSettings
    settings: FedDistrSettings
    variants = ("sound", "published")
    published_levels = ("record",)
    sends = "prompt embeddings with their labels and counts"
    learns_from_public_data = True
    cost = 4
    controls: ClassVar = {"no diffusion": {"generator": "mean"}, "null prompts": {"inversion_steps": 0}}

    def defaults(self, chosen: FedDistrSettings) -> dict[str, Any]:
        is_paper, is_tiny = chosen.preset == "paper", chosen.backbone == TINY
        values: dict[str, Any] = {
            **{"pretraining_steps": 3000, "denoiser_width": 128 if is_paper else 64, "clusters": 3 if is_paper else 5},
            **{"inversion_steps": 150 if is_paper else 30, "inversion_rate": 0.05 if is_paper else 0.15},
            **{"inversion_records": 10**7 if is_paper else 128, "gradient_clip": 0.05, "clip": 2.5},
            **{"samples": 2000, "sampling_steps": 25 if is_paper else 8},
            **{"own_samples": is_paper, "classifier_steps": 300 if is_paper else 100, "learning_rate": 0.01},
        }
        if self.facts.level == "client" or self._is_private:
            values["clusters"] = 1
        if self._is_private:
            values |= {"inversion_steps": 30 if is_paper else 20, "inversion_rate": 0.15, "draws": 4 if is_paper else 2}
        if not is_tiny:
            values |= {
                "inversion_steps": 500,
                "inversion_rate": 0.06,
                "inversion_records": 12,
                "sampling_steps": 50,
                "guidance": 10.0,
            }
        return values

    def check(self) -> None:
        if self.settings.generator == "mean" and self.facts.level != "none":
            raise self.voids("generator", "the control sends exact cluster means")
        if self.settings.backbone != TINY:
            if not self.facts.has_images:
                raise InputError("backbone: a Stable Diffusion checkpoint needs images. Use 'tiny' for tables")
            load_checkpoint(self.settings.backbone)

    def notes(self) -> list[str]:
        claimed = ["The authors state no ε. The claim of one Gaussian release is our reading."]
        unknown = ["No ε covers the checkpoint's training data, which must hold no client's record."]
        return claimed * (self.variant == "published") + unknown * (self.settings.backbone != TINY)

    @property
    def _is_private(self) -> bool:
        return self.facts.level == "record" and self.variant == "sound"

    def covers(self) -> tuple[Covered, ...]:
        return super().covers()[0], "personal-models" if self.settings.own_samples else "global-model"

    def plans(self) -> list[Plan]:
        steps, share = self.settings.inversion_steps, self.settings.count_share
        if not self._is_private:
            plan = Plan((Stage((Release(PROMPTS),), 1, 1, claimed=self.variant == "published"),))
            return [plan] * (1 if self.facts.level == "client" else self.facts.clients)
        counts, gradients = (
            Release(COUNTS, share**-0.5),
            Release(PROMPT_GRADIENT, math.sqrt(max(1, steps) / (1 - share))),
        )
        return [Plan((Stage((counts,), 1, 1), Stage((gradients,), 1, steps)))] * self.facts.clients

    def prompt_model(self, records: Records) -> Backbone:
        rows, settings = records.public, self.settings
        public = records.x[rows[:: math.ceil(len(rows) / _PRETRAINING_RECORDS)]]
        if settings.backbone == TINY:
            return tiny_backbone(public, settings.denoiser_width, settings.pretraining_steps)
        return StableDiffusionBackbone(settings.backbone, public, settings.resolution)

    def run(self, federation: Federation) -> Models:
        backbone, everyone = self.prompt_model(federation.records), federation.everyone()
        for cohort in federation.rounds(1):
            inversion = Inversion(
                federation, cohort, backbone, self.settings, self.facts.level == "client" or self._is_private
            )
            pools = (self._released if self.facts.level == "client" else self._matched)(
                federation, cohort, backbone, inversion
            )
            for index, pool in enumerate(pools):
                own = everyone.subset(everyone.federations == index)
                own.tell(PROMPTS, Kind.EMBEDDINGS, pool.expand(len(own), -1, -1), is_keyed=True)
        models = self.facts.clients if self.settings.own_samples else 1
        weights = [self._classifiers(federation, backbone, pools, model) for model in range(models)]
        return Models(torch.stack(weights, 1).flatten(0, 1), personal=self.settings.own_samples)

    def _matched(
        self, federation: Federation, cohort: Cohort, backbone: Backbone, inversion: Inversion
    ) -> list[Tensor]:
        """Each federation's rows of [prompt, count, label], with the parallel set first."""
        settings = self.settings
        if self._is_private:
            counts = inversion.noisy_counts()
            rows = cohort.upload(
                PROMPTS, Kind.EMBEDDINGS, torch.cat([inversion.private_prompts(counts), counts[..., None]], 2)
            )
            held = counts > 3 * torch.from_numpy(federation.noise_multipliers(COUNTS)[cohort.clients])[:, None]
        else:
            counts, prompts = (
                inversion.counts(),
                inversion.means() if settings.generator == "mean" else inversion.prompts(),
            )
            if self.variant == "published":
                norm = settings.embedding_clip or backbone.prompt_norm
                prompts = backbone.start + cohort.add_claimed_noise(
                    PROMPTS, within_norm(prompts - backbone.start, norm), norm
                )
            rows, held = torch.cat([prompts, counts[..., None]], 2), counts > 0
            cohort.upload_rows(PROMPTS, Kind.EMBEDDINGS, rows, held)
        rows, distance = (
            self._labelled(rows),
            backbone.merge_distance if settings.merge_distance is None else settings.merge_distance,
        )
        pools = []
        for index in range(federation.count):
            uploads = (rows[lane, held[lane]].double().numpy() for lane in np.flatnonzero(cohort.federations == index))
            pool, is_parallel = aligned(uploads, distance)
            pools.append(
                torch.from_numpy(pool[np.argsort(~is_parallel, kind="stable")]).to(rows.dtype).view(-1, rows.shape[2])
            )
        return pools

    def _released(
        self, federation: Federation, cohort: Cohort, backbone: Backbone, inversion: Inversion
    ) -> list[Tensor]:
        """One noisy sum of [b·clip(v − v₀), b]. Fixed slots replace the matching, and presence replaces counts."""
        settings, is_held = self.settings, (inversion.counts() > 0)[..., None]
        norm = settings.embedding_clip or backbone.prompt_norm
        rows = (
            torch.nn.functional.pad(within_norm((inversion.prompts() - backbone.start) / norm, 1), (0, 1), value=1)
            * is_held
        )
        totals = self.facts.clients * cohort.noisy_mean(
            PROMPTS, cohort.upload(PROMPTS, Kind.EMBEDDINGS, rows), settings.clip
        )
        presence, least = totals[..., -1:], 3 * settings.clip * float(federation.noise_multipliers(PROMPTS)[0])
        pools = self._labelled(
            torch.cat([backbone.start + norm * totals[..., :-1] / presence.clamp(min=1e-9), presence], 2)
        )
        return [pool[pool[:, -2] > least] for pool in pools]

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
                records.append(backbone.decode(rows[:, :-2] + _CONTROL_NOISE * noise))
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
