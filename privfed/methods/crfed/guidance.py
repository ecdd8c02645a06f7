"""From the global model and the clients' indicators to their target distributions P*."""

import torch
from torch import Tensor

from privfed.engine.cohort import Cohort
from privfed.engine.federation import Federation
from privfed.methods.crfed.harmoniser import Harmoniser
from privfed.methods.crfed.offline import CODE, fingerprints, offline_stage, target_distributions
from privfed.methods.crfed.presets import CrFedSettings
from privfed.methods.parts import defaults
from privfed.methods.parts.small_networks import normal

_PUBLIC_RECORDS, _FIRST_ROUND_FACTOR = 512, 20 / 3


class Guidance:
    """The server's means of setting targets. `indicators` have one value for each client of the cohort."""

    def __init__(self, federation: Federation, settings: CrFedSettings) -> None:
        self._federation, self._settings = federation, settings
        self._public = federation.public_records(_PUBLIC_RECORDS)
        self._has_learnt = False
        if settings.harmoniser == "diffusion":
            recipe = (
                defaults.plain_learning_rate(federation.facts),
                settings.threshold,
                settings.regulariser,
                settings.offline_steps,
            )
            self.offline = offline_stage(federation.network, self._public, federation.facts.classes, recipe)
            self.harmoniser = Harmoniser(federation.count, settings.diffusion_steps, settings.beta)

    def targets(self, cohort: Cohort, weights: Tensor, population: Tensor, indicators: Tensor) -> Tensor:
        """P*, [clients, classes]. The denoiser first learns from `population`, [federations, values of Ī]."""
        federation, settings = self._federation, self._settings
        prints = fingerprints(federation.network, weights, self._public, federation.facts.classes)

        if settings.harmoniser == "target":
            return target_distributions(self._copies(cohort, "fingerprint", prints), indicators)
        codes, generator = self.offline.code(prints), federation.round_generator("diffusion")
        steps = round(settings.denoiser_steps * (1 if self._has_learnt else _FIRST_ROUND_FACTOR))
        self.harmoniser.learn(self.offline.joined(codes, population), codes, len(federation.steps(steps)), generator)
        self._has_learnt = True
        codes = self._copies(cohort, "meta-model", codes)
        denoisers = self._copies(cohort, "denoiser", self.harmoniser.denoiser.weights)
        noise = normal(generator, settings.diffusion_steps, federation.facts.clients, 1, CODE + 1)[:, cohort.clients]
        if not len(cohort):
            return weights.new_zeros(0, federation.facts.classes)
        vectors = self.harmoniser.harmonised(self.offline.joined(codes, indicators[:, None]), codes, denoisers, noise)
        return torch.softmax(self.offline.decoder(vectors)[:, 0], 1)

    def _copies(self, cohort: Cohort, name: str, value: Tensor) -> Tensor:
        return cohort.spread(value)
