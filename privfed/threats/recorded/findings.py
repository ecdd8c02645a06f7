"""The results of the attacks on a recorded update. Each is repeated on an undefended update, as its control."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attacks import inversion, membership
from attacks.inversion.quality import matching
from privfed.threats.recorded.files import CandidateRecords
from privfed.threats.recorded.update import Update
from privfed.threats.scoring.controls import has_succeeded
from privfed.threats.scoring.membership import membership_fields
from reports.figures.reconstructions import encode_images
from reports.results import AttackResult, Guess

_SHOWN = 8
_SEEN: dict[str, Any] = {"observer": "server"}


@dataclass(frozen=True)
class Findings:
    """The scoring of the attacks on an `update`, against the `candidates` if there are any."""

    update: Update
    candidates: CandidateRecords | None
    bounds: tuple[float, float]
    steps: int
    seed: int
    show_records: bool

    def inversions(self, found: dict[str, Tensor]) -> Iterator[AttackResult]:
        x, y = self._control_records()
        control = replace(self.update, change=self.update.undefended(x, y)).reconstructions(
            self.bounds, self.steps, self.seed
        )
        known = self.candidates
        members = None if known is None or known.members is None else known.x[known.members]
        for name, guesses in found.items():
            attack = AttackResult(name=name, family="extraction", samples=self._shown(guesses), **_SEEN)
            if known is not None:
                # With more members than reconstructions, or none marked, each is scored against its best match.
                pool = known.x if members is None or len(members) < len(guesses) else members
                originals = pool[matching(guesses.numpy(), pool.numpy())]
                attack = attack.model_copy(
                    update={**self._scored(originals, guesses), "originals": self._shown(originals)}
                )
                attack.succeeded = has_succeeded(attack)
            passed = has_succeeded(AttackResult(name=name, **_SEEN, **self._scored(x, control[name])))
            attack.control, attack.inconclusive = "passed" if passed else "failed", not (passed or attack.succeeded)
            yield attack

    def memberships(self, scores: dict[str, np.ndarray]) -> Iterator[AttackResult]:
        known = self.candidates
        if known is None or known.members is None or known.members.all():
            return
        change = self.update.undefended(known.x[known.members], known.y[known.members])
        control = replace(self.update, change=change).membership_scores(known.x, known.y)
        for name in scores:
            attack, plain = (
                AttackResult(name=name, **_SEEN, **membership_fields(membership.evaluate(own[name], known.members)))
                for own in (scores, control)
            )
            attack.succeeded, attack.control = has_succeeded(attack), "passed" if has_succeeded(plain) else "failed"
            attack.inconclusive = not (attack.succeeded or has_succeeded(plain))
            yield attack

    def _control_records(self) -> tuple[Tensor, Tensor]:
        count, generator = self.update.records, torch.Generator().manual_seed(self.seed + 1)
        if self.candidates is not None:
            rows = torch.randperm(len(self.candidates.y), generator=generator)[
                torch.arange(count) % len(self.candidates.y)
            ]
            return self.candidates.x[rows], self.candidates.y[rows]
        noise = torch.rand(count, *self.update.input_shape, generator=generator)
        return self.bounds[0] + noise * (self.bounds[1] - self.bounds[0]), torch.arange(count) % self.update.classes

    def _scored(self, originals: Tensor, guesses: Tensor) -> dict[str, Any]:
        """Beside the guess of the nearest other candidate, or without any, of the middle of the range."""
        span, guess = self.bounds[1] - self.bounds[0], torch.full_like(originals, sum(self.bounds) / 2)
        if self.candidates is not None:
            distances = torch.cdist(
                originals.flatten(1), self.candidates.x.flatten(1), compute_mode="donot_use_mm_for_euclid_dist"
            )
            if (others := (distances > 0).all(0)).any():
                guess = self.candidates.x[others][distances[:, others].argmin(1)]
        decibels = inversion.psnr(originals, guesses, span)
        nearest = Guess(psnr=float(inversion.psnr(originals, guess, span).mean()))
        return {"psnr": float(decibels.mean()), "exact_share": float((decibels > 40).mean()), "nearest_public": nearest}

    def _shown(self, x: Tensor) -> str | None:
        if not self.show_records or x.dim() != 4:
            return None
        return encode_images(((x[:_SHOWN] - self.bounds[0]) / (self.bounds[1] - self.bounds[0])).clamp(0, 1).numpy())
