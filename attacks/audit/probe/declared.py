"""The mechanism that the audited code is said to be."""

from dataclasses import dataclass

from attacks.audit.probe.subject import Canary, Subject, Unit

SMALL_BATCH = 64


@dataclass(frozen=True)
class Declared:
    """Under replace-one the batch size is public, so only `batch` units are ever passed."""

    noise_multiplier: float
    batch: int
    replaced: bool

    @property
    def clip_norms(self) -> int:
        """By how many of them one unit may move a sum."""
        return 2 if self.replaced else 1

    def neighbours(self, others: list[Unit], canary: Canary, copies: int = 1) -> tuple[list[Unit], list[Unit]]:
        """Two batches that differ by `copies` steps between neighbours."""
        if self.replaced:
            return others[copies:] + [canary.opposite] * copies, others[copies:] + [canary.unit] * copies
        return others, others + [canary.unit] * copies

    def base_sizes(self, subject: Subject) -> list[int]:
        """The sizes of batch to set a canary among."""
        sizes = {subject.least_size, 1, max(1, min(self.batch, SMALL_BATCH) - 1)}
        return [self.batch] if self.replaced else sorted(sizes)
