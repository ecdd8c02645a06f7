"""Tests of the noise that the watcher recorded, since a sampler's arguments say nothing of reuse or precision."""

from collections.abc import Sequence

import numpy as np

from accounting import statistics
from attacks.audit.probe import noise_tests
from attacks.audit.probe.declared import Declared
from attacks.audit.probe.replays import Taped
from attacks.audit.probe.subject import LEVEL, Subject
from attacks.audit.verdict import Finding
from attacks.audit.watcher import Release

_LEAST_VALUES, _HEAD = 4, 256


class UnfollowedError(Exception):
    """The releases that were watched are not a full and true account of the code's noise."""


def check_recorded_noise(
    subject: Subject, declared: Declared, planted: Sequence[Taped], without: Sequence[Taped]
) -> Finding | None:
    """For the first calls of fresh starts on two neighbouring batches."""
    calls = [*planted, *without]
    if any(call.sizes != calls[0].sizes or len(call.releases) != len(calls[0].releases) for call in calls):
        raise UnfollowedError
    largest = max(calls[0].releases, key=lambda release: release.after.size)
    if (largest.kind == "laplace") != declared.is_laplace:
        return noise_tests.wrong_kind(declared)
    parts = by_release(subject, [[standard(release) for release in call.releases] for call in calls], calls[0])
    if repeat := noise_tests.repeated_rows(parts):
        return Finding(f"{repeat[0]!r} has {noise_tests.PREDICTABLE}.", subject=repeat[0], size=1)
    if finding := noise_tests.shared_by_tensors(parts):
        return finding
    for rows in parts.values():
        low, high = statistics.deviation_limits(np.sum(rows**2), rows.size, LEVEL)
        if not low - statistics.ROUNDING <= 1 <= high + statistics.ROUNDING:
            raise UnfollowedError
    results = [
        np.array([np.concatenate([r.after for r in call.releases]) for call in side]) for side in (planted, without)
    ]
    return noise_tests.on_a_lattice(*results)


def standard(release: Release, most: int = 2**14) -> np.ndarray:
    """Some of a release's noise, as standard normal values."""
    scale = np.broadcast_to(release.scale, release.noise.shape)[:most]
    values = release.noise[:most][scale > 0] / scale[scale > 0]
    return noise_tests.as_normal(values / 2**0.5, True) if release.kind == "laplace" else values


def heads(call: Taped) -> list[np.ndarray]:
    return [standard(release, _HEAD) for release in call.releases]


def by_release(subject: Subject, rows: Sequence[Sequence[np.ndarray]], example: Taped) -> dict[str, np.ndarray]:
    """[calls, values] for each release, named after its tensor where releases and tensors go together."""
    sizes = [part.stop - part.start for part in subject.tensors.values()]
    names = [f"draw {n} at {release.site}" for n, release in enumerate(example.releases, 1)]
    if [release.after.size for release in example.releases[: len(sizes)]] == sizes:
        names[: len(sizes)] = subject.tensors
    parts = {}
    for name, values in zip(names, zip(*rows, strict=True), strict=True):
        if (length := min(map(len, values))) >= _LEAST_VALUES:
            parts[name] = np.array([row[:length] for row in values])
    return parts
