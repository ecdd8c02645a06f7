"""The results of the attacks on a recorded update. Each is repeated on an undefended update, as its control."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attacks import inversion, membership
from attacks.inversion.quality import matching
from privfed.models.faults import first_fault
from privfed.threats.recorded import resemblance
from privfed.threats.recorded.files import CandidateRecords
from privfed.threats.recorded.search import Rebuilt, Search, mismatch_with, rebuild
from privfed.threats.recorded.tables import share_right, typical_row
from privfed.threats.recorded.training import flat
from privfed.threats.recorded.update import Update
from privfed.threats.scoring.controls import has_succeeded
from privfed.threats.scoring.membership import membership_fields
from reports.figures.reconstructions import encode_images
from reports.results import AttackResult, Guess

_SHOWN, _LEAST_REFERENCES, _DRAWS, _AS_CLOSE = 8, 5, 16, 0.02
_CLEAR_CONTROL = 6.0  # decibels: twice what counts as a success
_SEEN: dict[str, Any] = {"observer": "server"}
_UNDEFENDED = "The update is exactly that training, with no defence, so a failure is only the attack's weakness."
_WEAK = "The attack fails with no defence too, so its failure shows nothing."
_FEW = "The AUC is nearer to the control's than to chance. More members and candidates would tell the two apart."
_LITTLE = "The control does little better, so the attack's weakness may be the cause, and not the noise."
_STUCK = "The members fit the update better than what the search found, so a longer one may find them. Raise --steps."
_UNMARKED = "No candidate is marked as a member, so the client's records may not be among them."
_MISCOUNTED = "The number of members differs from --records, so the attack and its control may be aimed wrongly."
_BACKWARDS = "The update goes against the members. Check their labels, and that --before and --after are not swapped."
_FRAGILE = "Exact inversion misses some batches, and fails under little noise, so its failure shows nothing."
_SIGNS = "Of Adam's step the inversions read only the signs, so a poor reconstruction shows nothing."
_UNLIKE = "The update is not that training plus noise, so no control resembles it, and a failure shows nothing."
_ROUNDED = "The weights have 16 bits, which rounds small changes away. Save them as float32, if the client sends that."
_DROPOUT = (
    "The model has dropout or the like, whose draws no attack can repeat. If the client had it off, check the flags "
    "on its training."
)
_FLAGS = (
    "Check --records, --local-steps, --learning-rate, --optimizer, --momentum and --batch-norm. Minibatches, a warm "
    "optimizer and compression can't be repeated."
)


@dataclass(frozen=True)
class Findings:
    """The scoring of the attacks on an `update`, against the `candidates` if there are any.

    `found` is what the inversions gave, and `doubts` are reasons why any attack may have been aimed wrongly.
    With `is_rounded`, the client's weights have only 16 bits.
    """

    update: Update
    candidates: CandidateRecords | None
    search: Search
    found: Rebuilt | None
    doubts: list[str]
    show_records: bool
    is_rounded: bool

    def inversions(self) -> Iterator[AttackResult]:
        """Without candidates, a control resembles the update also if the search matches both as closely."""
        if self.found is None or not self.found.records:
            return
        x, y = self._control_records()
        known, with_spear = self.candidates, "spear" in self.found.records
        control = rebuild(self.update.repeated(x, y, drops_out=True), self.search, with_spear)
        for name, guesses in self.found.records.items():
            attack = AttackResult(name=name, family="extraction", samples=self._shown(guesses), **_SEEN)
            if known is not None:
                attack = attack.model_copy(update=self._scored(self._pool(len(guesses)), guesses, name))
                attack.succeeded = has_succeeded(attack)
            plain = None
            if name in control.records:
                plain = AttackResult(name=name, **_SEEN, **self._scored(x, control.records[name], name))
            passed = plain is not None and has_succeeded(plain)
            is_matched = known is None and self.found.mismatch < control.mismatch + _AS_CLOSE
            doubt = self.doubts[0] if self.doubts else None if is_matched else self._departure
            signs = _SIGNS if self.update.training.optimizer == "adam" else None
            weakness = self._weakness(attack, plain) if plain and passed else None
            if name == "spear":
                is_certain = known is None and self.found.is_exact
                yield _judged(attack, passed, None if is_certain else doubt or _FRAGILE)
            else:
                yield _judged(attack, passed, self.nan_warning or signs or doubt or weakness)

    def memberships(self, scores: dict[str, np.ndarray]) -> Iterator[AttackResult]:
        known = self.candidates
        if known is None or known.members is None or known.members[scored := ~known.copies].all():
            return
        repeated = self.update.repeated(known.x[known.members], known.y[known.members], drops_out=True)
        control = repeated.membership_scores(known.x, known.y)
        for name in scores:
            found = (membership.evaluate(own[name][scored], known.members[scored]) for own in (scores, control))
            attack, plain = (AttackResult(name=name, **_SEEN, **membership_fields(own)) for own in found)
            attack.succeeded = has_succeeded(attack)
            is_close = has_succeeded(plain) and (attack.auc or 0) - 0.5 > ((plain.auc or 0) - 0.5) / 2
            is_reversed = attack.chance_band is not None and (attack.auc or 0) < attack.chance_band[0]
            doubt = self.doubts[0] if self.doubts else self._departure or (_BACKWARDS if is_reversed else None)
            yield _judged(attack, has_succeeded(plain), doubt or (_FEW if is_close else None))

    @cached_property
    def nan_warning(self) -> str | None:
        if self.found is None or not self.found.met_nan:
            return None
        low, high = self.search.bounds
        ends = torch.tensor([low, (low + high) / 2, high]).float().view(3, *[1] * len(self.update.input_shape))
        fault = first_fault(self.update.module, ends.expand(3, *self.update.input_shape))
        cause = f"The model gives {fault}" if fault else "A root, a logarithm or a division in the model can give it"
        return (
            f"The search met NaN with inputs from {low:g} to {high:g}. {cause}. Bound them with --value-range LOW HIGH."
        )

    @cached_property
    def _departure(self) -> str | None:
        """Why a control says nothing on this update. It does only where noise is all that sets the two apart."""
        update, known, found = self.update, self.candidates, self.found
        replay = update.weights
        if known is not None and known.members is not None:
            replay = update.repeated(known.x[known.members], known.y[known.members]).change
            if resemblance.goes_against(update.change, replay):
                return _BACKWARDS
        elif found is not None and "cosine" in found.records:
            replay = update.repeated(found.records["cosine"], found.labels).change
        rest = resemblance.unexplained(update.change, replay, update.weights)
        if resemblance.is_negligible(rest, update.change):
            return _UNDEFENDED
        return None if resemblance.is_noise(rest, update.change) else f"{_UNLIKE} {self._why_unlike()}"

    def _why_unlike(self) -> str:
        """The causes that the files and the model show, or else those that they can't."""
        x, y = self._control_records()
        still, drawn = (flat(self.update.repeated(x, y, drops_out).change) for drops_out in (False, True))
        is_random = (still - drawn).norm() > _AS_CLOSE * still.norm()
        return " ".join([_ROUNDED] * self.is_rounded + [_DROPOUT] * bool(is_random)) or _FLAGS

    def _weakness(self, attack: AttackResult, control: AttackResult) -> str | None:
        """Why an inversion's failure may not be the noise's doing, although it works on the control."""
        known, found = self.candidates, self.found
        if known is None or found is None:
            return None
        if known.members is None:
            return _UNMARKED
        if known.members.sum() != self.update.records:
            return _MISCOUNTED
        if _gain(attack) > _gain(control) / 2 or _gain(control) < _CLEAR_CONTROL:
            return _LITTLE
        if attack.name in ("cosine", "tableak"):
            with torch.enable_grad():
                theirs = mismatch_with(self.update)(known.x[known.members], known.y[known.members]).detach()
            return _STUCK if theirs < (found.mismatch if attack.name == "cosine" else found.table_mismatch) else None
        return None

    def _control_records(self) -> tuple[Tensor, Tensor]:
        """The client's own, as far as they are known, since some records are far easier to rebuild than others."""
        count, known = self.update.records, self.candidates
        generator, (low, high) = torch.Generator().manual_seed(self.search.seed + 1), self.search.bounds
        if known is None:
            noise = torch.rand(count, *self.update.input_shape, generator=generator)
            return low + noise * (high - low), torch.arange(count) % self.update.module.outputs
        order = torch.randperm(len(known.y), generator=generator).numpy()
        rows = np.resize(order if known.members is None else order[np.argsort(~known.members[order])], count)
        return known.x[rows], known.y[rows]

    def _pool(self, guesses: int) -> Tensor:
        """What reconstructions are matched with: the members, or all candidates if too few are marked."""
        known = self.candidates
        assert known is not None
        return known.x if known.members is None or known.members.sum() < guesses else known.x[known.members]

    def _scored(self, pool: Tensor, guesses: Tensor, name: str) -> dict[str, Any]:
        """Beside two guesses from candidates that are not the client's, which are matched with the pool alike.

        They are those candidates' mean, and ones drawn at random. With too few, the guess is the middle of the range.
        TabLeak is scored by the share of values that are right.
        """
        layout = self.search.layout if name == "tableak" else None
        originals, _, decibels = self._matched(pool, guesses)
        fields = {**self._score([(pool, guesses)], layout).model_dump(), "exact_share": float((decibels > 40).mean())}
        known, others = self.candidates, guesses[:0]
        if known is not None:
            theirs = originals if known.members is None else torch.cat([originals, known.x[known.members]])
            others = known.x[~_among(known.x, theirs)]
        typical = drawn = self._score([(pool, torch.full_like(guesses, sum(self.search.bounds) / 2))], layout)
        if len(others) >= _LEAST_REFERENCES:
            row = others.mean(0) if layout is None else typical_row(layout, others)
            typical = self._score([(pool, row.expand_as(guesses))], layout)
            order = np.random.default_rng(self.search.seed).permutation(len(others))
            draws = [others[rows] for rows in np.resize(order, (_DRAWS, len(guesses)))]
            drawn = self._score([(pool[~_among(pool, own)], own) for own in draws], layout)
        return {**fields, "class_mean": typical, "nearest_public": drawn, "originals": self._shown(originals)}

    def _score(self, trials: list[tuple[Tensor, Tensor]], layout: inversion.RowLayout | None) -> Guess:
        """The mean over pairs of a pool and the guesses at it."""
        matched = [self._matched(*trial) for trial in trials]
        score = Guess(psnr=float(np.mean([decibels.mean() for *_, decibels in matched])))
        if layout is not None and self.candidates is not None:
            shares = [share_right(layout, originals, guesses, self.candidates.x) for originals, guesses, _ in matched]
            score.columns_recovered = float(np.mean(shares))
        return score

    def _matched(self, pool: Tensor, guesses: Tensor) -> tuple[Tensor, Tensor, np.ndarray]:
        """The records of the pool and the guesses that go best together, one to one, and each pair's PSNR."""
        if len(pool) < len(guesses):
            guesses = guesses[matching(pool.numpy(), guesses.numpy())]
        originals = pool[matching(guesses.numpy(), pool.numpy())]
        return originals, guesses, inversion.psnr(originals, guesses, self.search.bounds[1] - self.search.bounds[0])

    def _shown(self, x: Tensor) -> str | None:
        if not self.show_records or x.dim() != 4:
            return None
        low, high = self.search.bounds
        return encode_images(((x[:_SHOWN] - low) / (high - low)).clamp(0, 1).numpy())


def _judged(attack: AttackResult, passed: bool, doubt: str | None) -> AttackResult:
    """A control that does not resemble the update can't vouch for an attack that found nothing."""
    attack.note = None if attack.succeeded else doubt or (None if passed else _WEAK)
    attack.control = "passed" if passed and attack.note is None else "failed"
    attack.inconclusive = not attack.succeeded and attack.control == "failed"
    return attack


def _gain(attack: AttackResult) -> float:
    """An inversion's decibels above the better guess."""
    return (attack.psnr or 0) - max(guess.psnr for guess in (attack.class_mean, attack.nearest_public) if guess)


def _among(x: Tensor, others: Tensor) -> Tensor:
    rows = {row.tobytes() for row in others.numpy()}
    return torch.tensor([row.tobytes() in rows for row in x.numpy()])
