"""The audit at the place where the noise is added. It is exact, and nothing that follows the noise disturbs it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
from scipy import special

from attacks.audit.probe import noise_tests
from attacks.audit.probe.game import tell_apart
from attacks.audit.probe.nan_guards import guards_against_nan
from attacks.audit.probe.outcome import Effort, Outcome, Shift
from attacks.audit.probe.pairs import Pair, Pairs
from attacks.audit.probe.recorded_noise import UnfollowedError, by_release, check_recorded_noise, heads
from attacks.audit.probe.replays import Difference, Recorder, Taped
from attacks.audit.probe.shares import Shares
from attacks.audit.probe.subject import LEVEL, Batch, unit_vector
from attacks.audit.probe.watch import MOST_COMPARED, Watch
from attacks.audit.verdict import Finding

_RUNS, _QUICK_RUNS, _REPLICAS = 32, 4, 24
_JOINED = 0.2


class WatchedAudit:
    """Raises UnfollowedError where the watcher's account can't decide. With `in_shares`, it looks for their sums."""

    def __init__(self, outcome: Outcome, pairs: Pairs, effort: Effort, in_shares: bool = False) -> None:
        self._outcome, self._pairs, self._effort, self._in_shares = outcome, pairs, effort, in_shares
        self._subject, self._declared = outcome.subject, outcome.declared
        self._recorder = Recorder(self._subject)
        self._is_repeatable = self._is_coupled = False
        self._has_played = False

    def run(self) -> None:
        outcome, pairs, effort = self._outcome, self._pairs, self._effort
        try:
            example = self._find_shares() if self._in_shares else self._find_releases()
        except Exception as error:
            raise UnfollowedError from error  # the same code has run without the watcher
        if self._check_noise():
            return
        sites = "; ".join(list(dict.fromkeys(map(str, example.sizes)))[:3])
        outcome.noise.summary = f"The noise is added at {sites}. It is fresh, and the data has no way around it."
        outcome.sensitivity.evidence["paired"] = True
        if self._try_all(pairs.single_steps(effort.thorough)) or not effort.thorough:
            return
        self._watch()
        if not outcome.is_refuted:
            self._try_all(pairs.sessions())

    def _try_all(self, pairs: Iterable[Pair]) -> bool:
        return any(self._try(pair) for pair in self._outcome.in_time(pairs, self._effort))

    def _find_releases(self) -> Taped:
        """They must not grow with the batch, cover the output about once, and come after the canary has joined."""
        recorder, pairs, seed = self._recorder, self._pairs, self._subject.new_seed()
        batch = pairs.largest.planted
        sizes = recorder.call(batch, seed).sizes
        try:
            others = recorder.call([*batch, *batch] if self._declared.replaced else batch[-1:], seed).sizes
        except Exception:
            others = sizes
        # Noise for each unit is a share, or augmentation, and is no release.
        recorder.ignored = {site for site in sizes | others if sizes[site] != others[site]}
        recorder.known = set(sizes) - recorder.ignored
        recorded = recorder.call(batch, seed)
        if not 0 < recorded.sizes.total() <= 1.5 * len(recorded.output):
            raise UnfollowedError
        if not recorder.compare(recorded, recorder.call(batch, self._subject.new_seed(), recorded)).is_clean:
            recorder.aligns = True
            recorded = recorder.call(batch, seed)
        return self._confirmed(recorded, seed)

    def _find_shares(self) -> Taped:
        recorder, seed, batch = self._recorder, self._subject.new_seed(), self._pairs.largest.planted
        plain = recorder.call(batch, seed)
        recorder.known = set(plain.sizes)
        for shares in Shares.guesses(plain.releases, len(plain.output)):
            recorder.shares = shares
            with suppress(UnfollowedError):
                return self._confirmed(recorder.call(batch, seed), seed)
        raise UnfollowedError

    def _confirmed(self, recorded: Taped, seed: int) -> Taped:
        recorder, pair = self._recorder, self._pairs.largest
        amid = [*pair.planted]
        amid[len(amid) // 2] = pair.canary.opposite
        again, *neighbours = (
            recorder.compare(recorded, recorder.call(batch, seed, recorded))
            for batch in (pair.planted, pair.without, amid)
        )
        rounding = np.spacing(np.concatenate([release.after for release in recorded.releases])) / recorded.scales
        is_blurred = self._declared.ratio(rounding[np.isfinite(rounding)]) > 0.5
        # A sum that starts from the noise meets it with one unit, and the others join later.
        joins_later = any(n.bypassed is not None and self._declared.ratio(n.shift) < _JOINED for n in neighbours)
        if not again.is_clean or is_blurred or joins_later:
            raise UnfollowedError
        self._is_repeatable = not self._moves(again)
        return recorded

    def _check_noise(self) -> bool:
        """Also learns whether two runs with one seed give the other units the same contributions."""
        recorder, pair, subject = self._recorder, self._pairs.usual, self._subject
        runs = subject.affordable(_RUNS, _QUICK_RUNS) if self._effort.thorough else _QUICK_RUNS
        seeds = [subject.new_seed() for _ in range(runs)]
        planted = [recorder.call(pair.planted, seed) for seed in seeds]
        without = [recorder.call(pair.without, subject.new_seed()) for _ in seeds]
        if self._outcome.refute_noise(check_recorded_noise(subject, self._declared, planted, without)):
            return True
        is_fixed = not any(self._moves(recorder.compare(planted[0], call)) for call in planted)
        self._is_coupled = is_fixed or not any(
            self._moves(recorder.compare(call, recorder.call(pair.planted[::-1], seed, call)))
            for call, seed in zip(planted, seeds, strict=True)
        )
        return False

    def _moves(self, difference: Difference) -> bool:
        return difference.diverged or self._declared.ratio(difference.shift) > 2e-3

    def _is_exact(self, pair: Pair) -> bool:
        """Whether a replay's shift is the canary's alone, and not that of other units' coins."""
        return self._is_coupled or not pair.without or (pair.replaced and self._is_repeatable)

    def _try(self, pair: Pair) -> bool:
        """True if the pair refutes the mechanism."""
        planted, without = pair.sessions
        seed = self._subject.new_seed()
        tape = self._outcome.attempt(pair, lambda: self._record(pair, planted, seed), lambda tape: tape[-1].output)
        if tape is None:
            return False
        is_poisoned = pair.fragile and not np.isfinite(tape[-1].signal).all()
        if is_poisoned and not guards_against_nan(lambda: self._record(pair, planted, seed)):
            self._outcome.unfit.append(pair)
            return False
        differences = list(self._replay(pair, without, seed, tape))
        if not differences[-1].is_clean:
            return self._explain(pair, planted, tape[: len(differences)], differences[-1])
        shifts = [difference.shift for difference in differences[pair.before :]]
        # Without sampling a unit is in every step, and each is priced alone.
        is_sampled = self._declared.training.sample_rate < 1
        ratio = self._declared.ratio(np.concatenate(shifts)) if is_sampled else max(map(self._declared.ratio, shifts))
        if not self._declared.is_excessive(ratio):
            # Other units' coins may be in the shift, and then a small excess is no measurement.
            return (ratio <= 1 or self._is_exact(pair)) and self._outcome.enter(Shift.exact(pair, ratio))
        return self._outcome.enter(Shift.exact(pair, ratio) if self._is_canarys_own(pair) else self._averaged(pair))

    def _record(self, pair: Pair, batches: Sequence[Batch], seed: int) -> list[Taped]:
        return list(self._recorder.calls(batches, seed, pair.canary.weights))

    def _replay(self, pair: Pair, batches: Sequence[Batch], seed: int, tape: Sequence[Taped]) -> Iterator[Difference]:
        """It ends at the first step that is not clean."""
        weights = pair.canary.weights
        for recorded, replayed in zip(tape, self._recorder.calls(batches, seed, weights, tape), strict=False):
            yield (difference := self._recorder.compare(recorded, replayed, weights))
            if not difference.is_clean:
                return

    def _is_canarys_own(self, pair: Pair) -> bool:
        """Whether an excess is sure. Coins may decide at one size alone, as when too large a batch is thinned."""
        if not self._is_exact(pair):
            return pair.place == "last" and not pair.replaced and self._is_fixed(pair, pair.without, is_zero=True)
        if pair.replaced or not pair.without:
            return True
        excess = (self._declared.is_excessive(self._declared.ratio(self._shift(pair))) for _ in range(4))
        return all(excess) or self._is_fixed(pair, pair.planted)

    def _is_fixed(self, pair: Pair, batch: Batch, is_zero: bool = False) -> bool:
        """Whether the sum of this batch is the same whatever the coins."""
        seeds = [self._subject.new_seed() for _ in range(8)]
        session = [batch, *[pair.without] * pair.after]
        signals = (np.concatenate([call.signal for call in self._record(pair, session, seed)]) for seed in seeds)
        first, *others = signals
        is_same = all(np.array_equal(first, other) for other in others)
        return is_same and not (pair.before or (is_zero and first.any()))

    def _shift(self, pair: Pair) -> np.ndarray:
        (planted, without), seed = pair.sessions, self._subject.new_seed()
        differences = list(self._replay(pair, without, seed, self._record(pair, planted, seed)))
        if not differences[-1].is_clean:
            raise UnfollowedError
        last = None if self._declared.training.sample_rate < 1 else pair.before + 1
        return np.concatenate([difference.shift for difference in differences[pair.before : last]])

    def _averaged(self, pair: Pair) -> Shift:
        """The mean shift, along a direction that is fixed first. Sound code keeps that within the allowance too."""
        pilot = np.mean([self._shift(pair) for _ in range(2)], axis=0)
        direction = (np.sign(pilot) if self._declared.is_laplace else unit_vector(pilot)) / self._declared.allowance
        ratios = [direction @ self._shift(pair) for _ in range(2)]
        if not self._declared.is_excessive(min(ratios)):
            return Shift(pair, float(np.mean(ratios)), 0.0, np.inf)
        ratios += [direction @ self._shift(pair) for _ in range(_REPLICAS - 2)]
        mean = float(np.mean(ratios))
        margin = -special.stdtrit(_REPLICAS - 1, LEVEL) * float(np.std(ratios, ddof=1)) / _REPLICAS**0.5
        return Shift(pair, mean, mean - margin, mean + margin)

    def _explain(self, pair: Pair, planted: Sequence[Batch], tape: Sequence[Taped], difference: Difference) -> bool:
        """For a replay whose last step differs in more than its signal. True if that refutes the mechanism."""
        outcome, subject = self._outcome, self._subject
        if difference.diverged:
            if not self._has_played or pair.without:
                self._has_played = True
                if outcome.refute_noise(tell_apart(subject, self._declared, pair)):
                    return True
            if pair.without:
                raise UnfollowedError
            return False  # an empty batch may get its noise in another place
        # Unless other seeds give the same, what differs may be coins that fell differently.
        for _ in range(3):
            if not list(self._replay(pair, planted, subject.new_seed(), tape))[-1].is_clean:
                raise UnfollowedError
        when = f"In step {len(tape):,}, the" if len(tape) > 1 else "The"
        cause = f"{pair.name}{subject.setting}"
        if difference.rescaled is not None:
            change = "from no noise to some" if difference.rescaled == np.inf else f"by {difference.rescaled - 1:.2%}"
            text = f"{when} noise's scale changes {change} with {cause}, so its scale reveals the data."
            return outcome.refute_noise(Finding(text, size=difference.rescaled))
        assert difference.bypassed is not None
        tensor = subject.tensor_at(difference.bypassed)
        text = (
            f"{when} output's {tensor!r} changes with {cause}, although every noisy value is held fixed. The data has "
            "a way around the noise, such as a part with no noise, or a divisor or a choice taken from the batch."
        )
        return outcome.refute_noise(Finding(text, subject=tensor))

    def _watch(self) -> None:
        """The canary in every step of the declared run."""
        watch = Watch(self._outcome, self._pairs, self._effort)
        for pair, steps in watch.sessions():
            if not self._is_exact(pair):
                pair = self._pairs.smallest
            seed, tape, noise = self._subject.new_seed(), [], []
            for call in self._recorder.calls((pair.planted for _ in steps), seed, None):
                noise.append(heads(call))
                tape.append(call.lightened())
            ratios, moved = np.zeros((2, len(tape)))
            for step, difference in enumerate(self._replay(pair, [pair.without] * len(tape), seed, tape)):
                if not difference.is_clean:
                    if self._explain(pair, [pair.planted] * len(tape), tape[: step + 1], difference):
                        return
                    raise UnfollowedError
                ratios[step] = self._declared.ratio(difference.shift) * self._is_exact(pair)
                moved[step] = self._declared.ratio(difference.shift * tape[step].scales)
            if self._is_noise_reused(tape, noise):
                return
            watch.note_scale(*(float(np.linalg.norm(call.output)) for call in (tape[0], tape[-1])))
            watch.enter(pair, ratios, moved)
        watch.finish()

    def _is_noise_reused(self, tape: list[Taped], noise: list[list[np.ndarray]]) -> bool:
        lengths = [len(values) for values in noise[0]]
        steps = [step for step, row in enumerate(noise[:MOST_COMPARED]) if [len(values) for values in row] == lengths]
        parts = by_release(self._subject, [noise[step] for step in steps], tape[0])
        return self._outcome.refute_noise(noise_tests.shared_by_steps(parts, steps))
