"""Noise that is added in shares, as by workers or clients, of which only the sum is used."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from attacks.audit.watcher import Release


@dataclass(frozen=True)
class Shares:
    """A guess at which releases are added up: there are `count` shares, made `in_turn` or tensor by tensor."""

    count: int
    in_turn: bool

    @classmethod
    def guesses(cls, releases: Sequence[Release], values: int) -> Iterator["Shares"]:
        count = round(sum(release.after.size for release in releases) / values)
        if count > 1 and all(release.kind == "gaussian" for release in releases):
            yield from (guess for guess in (cls(count, True), cls(count, False)) if guess.groups(releases))

    def groups(self, releases: Sequence[Release]) -> list[list[int]]:
        """The places of each tensor's shares, or none if the releases don't fit the guess."""
        if len(releases) % self.count:
            return []
        places = np.arange(len(releases))
        groups = (places.reshape(self.count, -1).T if self.in_turn else places.reshape(-1, self.count)).tolist()
        return groups if all(len({releases[place].after.size for place in group}) == 1 for group in groups) else []

    def summed(self, releases: Sequence[Release]) -> list[Release]:
        sums = []
        for group in self.groups(releases):
            shares = [releases[place] for place in group]
            before, noise, after = np.sum([(share.before, share.noise, share.after) for share in shares], axis=0)
            scale = np.sqrt(sum(share.scale**2 for share in shares))
            sums.append(replace(shares[0], scale=scale, before=before, noise=noise, after=after))
        return sums

    def redealt(self, releases: Sequence[Release]) -> list[Release]:
        """Other shares with the same sums. A replay on these is clean only if nothing but the sums is used."""
        redealt, generator = list(releases), np.random.default_rng(0)
        for group in self.groups(releases):
            first = releases[group[0]]
            moves = first.scale * generator.standard_normal((self.count, first.after.size))
            for place, move in zip(group, moves - moves.mean(0), strict=True):
                redealt[place] = replace(
                    releases[place], after=(releases[place].after + move).astype(first.after.dtype)
                )
        return redealt
