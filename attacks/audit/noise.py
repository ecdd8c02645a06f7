"""Tests of a mechanism's recorded noise: output minus input has the declared scale, and is independent."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from accounting import statistics
from accounting.statistics import ROUNDING
from attacks.audit.verdict import Check, Finding

_HEAD, _LONGEST_ROW, _MOST_ROWS = 256, 2**19, 3000


@dataclass(frozen=True)
class NoiseSample:
    """What the tests need of one release's noise, which is standard normal if all is well."""

    name: str
    client: str
    round: int | None
    squares: float
    size: int
    values: np.ndarray

    @classmethod
    def of(cls, name: str, client: str, round: int | None, scaled: np.ndarray, *, whole: bool) -> "NoiseSample":
        """`scaled` has been through its noise process's `to_normal`. Unless `whole`, only its first values are kept."""
        kept = scaled[: _LONGEST_ROW if whole else _HEAD].astype(np.float32)
        return cls(name, client, round, float(np.square(scaled, dtype=np.float64).sum()), len(scaled), kept)

    def finding(self, text: str, size: float) -> Finding:
        where = f"The noise of release {self.name!r} ({self.client}, round {self.round})"
        return Finding(f"{where} {text}.", subject=self.name, round=self.round, client=self.client, size=size)


def check_noise(check: Check, samples: Sequence[NoiseSample], alpha: float) -> None:
    if not samples:
        return
    _check_scale(check, samples, alpha / 2)
    for name in (names := dict.fromkeys(sample.name for sample in samples)):
        own = [sample for sample in samples if sample.name == name and sample.squares > 0]
        if own:
            _check_shape(check, own, alpha / 4 / len(names))
    long_enough = [sample for sample in samples if len(sample.values) >= 16]
    compared = long_enough[: _MOST_ROWS // 2] + long_enough[_MOST_ROWS // 2 :][-_MOST_ROWS // 2 :]
    if len(compared) < len(samples):
        check.limits.append(f"Reused noise was sought in {len(compared):,} of the {len(samples):,} releases.")
    width = min(_HEAD, *(len(sample.values) for sample in compared), _HEAD)
    heads = np.array([sample.values[:width] for sample in compared]).reshape(-1, width)
    if alike := statistics.correlated_rows(heads, alpha / 4):
        first, second, correlation = compared[alike[0]], compared[alike[1]], alike[2]
        other = f"{first.name!r} ({first.client}, round {first.round})"
        check.findings.append(second.finding(f"has correlation {correlation:.2f} with that of {other}", correlation))


def _check_scale(check: Check, samples: Sequence[NoiseSample], alpha: float) -> None:
    """Pooled in several ways, for a small shortfall in many releases and a large one in a single release."""
    pools: dict[object, list[NoiseSample]] = defaultdict(list)
    for position, sample in enumerate(samples):
        for key in (sample.name, (sample.name, sample.client), position):
            pools[key].append(sample)
    groups = list(pools.values())
    squares, sizes = (
        np.array([sum(getattr(s, part) for s in group) for group in groups]) for part in ("squares", "size")
    )
    lows, highs = statistics.deviation_limits(squares, sizes, alpha / len(groups))
    scales, short, ample = np.sqrt(squares / sizes), {}, {}
    # The pool that is most surely off comes first, and speaks for its release.
    for index in np.argsort(np.minimum(highs, 1 / np.maximum(lows, 1e-300)), kind="stable"):
        first, scale = groups[index][0], float(scales[index])
        others = f", with {len(groups[index]) - 1:,} more like it," if len(groups[index]) > 1 else ""
        if highs[index] < 1 - ROUNDING and first.name not in short:
            short[first.name] = first.finding(f"is{others} at {scale:.1%} of its declared scale", scale)
        elif lows[index] > 1 + ROUNDING and first.name not in ample:
            ample[first.name] = (
                f"Release {first.name!r} has {scale:.3g} times its declared noise, which costs accuracy."
            )
    check.findings += short.values()
    check.warnings += ample.values()
    scale = float(np.sqrt(sum(s.squares for s in samples) / sum(s.size for s in samples)))
    check.evidence |= {"releases": len(samples), "noise_scale": scale}
    unseen = 1 - (1 - ROUNDING) * float((scales / np.maximum(highs, 1e-300))[np.argmax(sizes)])
    check.limits.append(f"A shortfall of noise under {unseen:.1%} would pass, and a larger one if it is rare.")


def _check_shape(check: Check, samples: Sequence[NoiseSample], alpha: float) -> None:
    longest = max(samples, key=lambda sample: len(sample.values))
    rows = np.array([sample.values for sample in samples if len(sample.values) == len(longest.values)][:_MOST_ROWS])
    if rows.size < 1000:
        return
    rows = rows / np.sqrt(np.square(rows, dtype=np.float64).mean())
    if repeat := statistics.repeated_within_rows(rows, alpha / 2):
        text = f"has correlation {repeat[1]:.2f} between values {repeat[0]:,} apart"
        check.findings.append(longest.finding(text, repeat[1]))
    elif distance := statistics.distance_from_normal(rows, alpha / 2):
        check.findings.append(longest.finding(f"is not of its declared kind (distance {distance:.3f})", distance))
