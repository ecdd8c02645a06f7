"""FedDistr under DP: the authors' noise, and our sound forms at both levels."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from accounting.mechanisms.clipping import Contributed, Vectors
from privfed.engine.batches import Batch
from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.engine.messages import Prompts
from privfed.engine.schedule import ClientSums, RecordSums, Schedule
from privfed.methods.base import Values
from privfed.methods.feddistr import presets
from privfed.methods.feddistr.algorithm import PROMPTS, FedDistr
from privfed.methods.feddistr.inversion import Inversion
from privfed.methods.feddistr.presets import FedDistrSettings
from privfed.methods.parts.norms import within_norm
from privfed.models.backbone import Backbone

COUNTS = "slot counts"
PROMPT_GRADIENT = "prompt gradient"


class _WithDiffusion(FedDistr):
    def check(self) -> None:
        """Refuse the ablation that sends cluster means."""
        if self.settings.generator == "mean":
            raise self.voids("generator", "that ablation sends exact cluster means")
        super().check()


class PublishedFedDistr(_WithDiffusion):
    """The paper's noise: each prompt is clipped and noised, and the counts and clusters are sent as they are."""

    levels = ("record",)
    variants = ("published",)

    def schedule(self) -> Schedule:
        """One release, whose sensitivity is only claimed."""
        return Schedule(1, (RecordSums(PROMPTS, claimed=True),))

    def notes(self) -> list[str]:
        """Whose claim it is."""
        return ["The authors state no ε. The claim of one Gaussian release is our reading.", *super().notes()]

    def _disguised(self, cohort: Cohort, backbone: Backbone, prompts: Tensor) -> Tensor:
        norm = self.settings.embedding_clip or backbone.prompt_norm
        return backbone.start + cohort.add_claimed_noise(PROMPTS, within_norm(prompts - backbone.start, norm), norm)


class PrivateInversion(Inversion):
    """Textual inversion from noisy sums of the records' clipped gradients."""

    def noisy_counts(self) -> Tensor:
        """The release `COUNTS`, [clients, slots]."""
        return self._noisy_sums(COUNTS, lambda batch: batch.x.new_ones(*batch.y.shape, 1), 1, 1)[..., 0]

    def noisy_prompts(self, counts: Tensor) -> Tensor:
        """Each slot's prompt, with one release `PROMPT_GRADIENT` a step."""

        def gradient(prompts: Tensor, step: int) -> Tensor:
            clip, width = self._settings.gradient_clip, prompts.shape[2]
            sums = self._noisy_sums(PROMPT_GRADIENT, lambda batch: self._gradients(prompts, step, batch), width, clip)
            return sums / counts.clamp(min=1)[..., None]

        return self._optimised(gradient)

    def _noisy_sums(self, name: str, vectors: Callable[[Batch], Tensor], size: int, clip: float) -> Tensor:
        def contribute(batch: Batch) -> Contributed:
            return Contributed(Vectors(vectors(batch)), groups=self._slots(batch))

        slots = self._settings.clusters
        return self._cohort.noisy_sum(name, contribute, clip=clip, size=size, by_class=True, slots=slots)


class RecordFedDistr(_WithDiffusion):
    """FedDistr at record level: the slots are public, and their counts and their prompts' gradients are releases."""

    levels = ("record",)

    def defaults(self, chosen: FedDistrSettings) -> Values:
        """The preset's values for record level."""
        return presets.record_level(chosen)

    def schedule(self) -> Schedule:
        """The counts once and a gradient each step, all on whole data, with `count_share` of the RDP for the counts."""
        steps, share = self.settings.inversion_steps, self.settings.count_share
        counts = RecordSums(COUNTS, noise_multiplier=share**-0.5)
        gradients = RecordSums(PROMPT_GRADIENT, times=steps, noise_multiplier=math.sqrt(max(1, steps) / (1 - share)))
        return Schedule(1, (counts, gradients))

    def send_prompts(self, federation: Federation, cohort: Cohort, backbone: Backbone) -> tuple[Tensor, Tensor]:
        """Upload every slot. One is held if its noisy count is three deviations above zero."""
        inversion = PrivateInversion(federation, cohort, backbone, self.settings, fixed_slots=True)
        counts = inversion.noisy_counts()
        prompts = cohort.upload(PROMPTS, Prompts(inversion.noisy_prompts(counts), counts=counts))
        return torch.cat([prompts, counts[..., None]], 2), counts > 3 * cohort.noise_multipliers(COUNTS)[:, None]


class ClientFedDistr(_WithDiffusion):
    """FedDistr at client level: one noisy sum of [b·clip(v − v₀), b], where b says whether a client holds the slot.

    Public slots replace the matching, and presence replaces the counts.
    """

    levels = ("client",)

    def defaults(self, chosen: FedDistrSettings) -> Values:
        """The preset's values for client level."""
        return presets.client_level(chosen)

    def schedule(self) -> Schedule:
        """One noisy sum over all clients."""
        return Schedule(1, (ClientSums(PROMPTS),))

    def pools(self, federation: Federation, cohort: Cohort, backbone: Backbone) -> list[Tensor]:
        """Each federation's, from the slots whose noisy presence is three deviations above zero."""
        settings, norm = self.settings, self.settings.embedding_clip or backbone.prompt_norm
        inversion = Inversion(federation, cohort, backbone, settings, fixed_slots=True)
        held = inversion.counts().clamp(max=1)[..., None]
        offsets = within_norm((inversion.prompts() - backbone.start) / norm, 1) * held
        cohort.hand_over(PROMPTS, Prompts(offsets, counts=held[..., 0]))
        totals = self.facts.clients * cohort.noisy_mean(PROMPTS, torch.cat([offsets, held], 2), settings.clip)
        presence, least = totals[..., -1:], 3 * settings.clip * float(federation.noise_multipliers(PROMPTS)[0])
        prompts = backbone.start + norm * totals[..., :-1] / presence.clamp(min=1e-9)
        return [pool[pool[:, -2] > least] for pool in self._labelled(torch.cat([prompts, presence], 2))]


FORMS = (FedDistr, RecordFedDistr, ClientFedDistr, PublishedFedDistr)
