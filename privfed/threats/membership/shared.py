"""Membership attacks on synthetic sets, logits, class vectors and prompts."""

import numpy as np
import torch
from torch import Tensor

from attacks import membership
from privfed.engine.channel import SERVER
from privfed.engine.messages import ByClass, Logits, Prompts, RecordSet
from privfed.threats.attack import Attack, Heard, NotApplicableError
from privfed.threats.games.membership import Candidates, Membership
from privfed.threats.scoring.calibrations import LIRA

_MOST_COORDINATES, _DRAWS = 127, 16


class SyntheticSet(Attack):
    """LiRA on minus the log distance from a candidate to the nearest record that its client ever sent."""

    name, game, reads, observers = "synthetic-set", Membership(LIRA), (RecordSet,), ("server", "participant")
    view: Candidates

    def start(self) -> None:
        self._nearness = self.view.table(-np.inf)

    def observe(self, heard: Heard) -> None:
        for federation, sender, sent in heard.rows():
            if sent.x.numel() and len(rows := self.view.held_by(sender)):
                nearest = torch.cdist(self.view.x[rows].flatten(1), sent.x[0].flatten(1)).amin(1).numpy()
                self._nearness[federation, rows] = np.maximum(self._nearness[federation, rows], -np.log(nearest + 0.01))

    def finish(self) -> np.ndarray:
        """Where a client sent nothing, its candidates get the lowest score."""
        return np.maximum(self._nearness, self._nearness[np.isfinite(self._nearness)].min(initial=0))


class StudentOfLogits(Attack):
    """LiRA on a candidate's margin under a kernel student of its client's last logits."""

    name, game, reads, observers = "logits", Membership(LIRA), (Logits,), ("server", "participant")
    view: Candidates

    def start(self) -> None:
        self._last: dict[tuple[int, int], Logits] = {}

    def observe(self, heard: Heard) -> None:
        if heard.payload.on is None:
            raise NotApplicableError("The logits do not say which inputs they are on.")
        self._last.update({(federation, sender): sent for federation, sender, sent in heard.rows()})

    def finish(self) -> np.ndarray:
        view, margins = self.view, self.view.table()
        for (federation, sender), sent in self._last.items():
            if sent.on is not None and len(rows := view.held_by(sender)):
                anchors = sent.on[0].flatten(1).nan_to_num(0)
                taught = membership.student_logits(anchors, sent.logits[0], view.x[rows].flatten(1))
                margins[federation, rows] = view.facts.task.margins(torch.from_numpy(taught), view.y[rows])
        return margins


class ClassVectors(Attack):
    """LiRA on the vectors of a candidate's class that its client sent, summed over the rounds, and on their number."""

    name, game, reads, observers = "class-vectors", Membership(LIRA), (ByClass,), ("server", "participant")
    view: Candidates

    def start(self) -> None:
        self._totals: Tensor | None = None

    def observe(self, heard: Heard) -> None:
        facts = self.view.facts
        values = torch.nn.functional.pad(self._values(heard.payload)[..., -_MOST_COORDINATES:], (0, 1), value=1)
        if self._totals is None:
            # The server's own row is the last, where SERVER = −1 points.
            self._totals = torch.zeros(self.view.federations, facts.clients + 1, facts.classes, values.shape[2])
        if self._totals.shape[3] == values.shape[2]:
            where = (torch.from_numpy(part)[:, None] for part in (heard.federations, heard.senders))
            self._totals.index_put_((*where, heard.payload.classes(facts.classes)), values.float(), accumulate=True)

    def finish(self) -> Tensor:
        assert self._totals is not None
        return self._totals[:, self.view.owners, self.view.y] + self._totals[:, SERVER, self.view.y]

    def _values(self, sent: ByClass) -> Tensor:
        if isinstance(sent, Prompts):
            raise NotApplicableError("The vectors are prompts, which the attack on embeddings reads.")
        return sent.vectors


class Embeddings(ClassVectors):
    """The same on prompts, with the counts of records behind them."""

    name, reads = "embeddings", (Prompts,)

    def _values(self, sent: ByClass) -> Tensor:
        assert isinstance(sent, Prompts)
        return sent.vectors if sent.counts is None else torch.cat([sent.vectors, sent.counts[..., None]], 2)


class PromptLoss(Attack):
    """How much the best prompt of its class lowers a candidate's denoising loss below the null prompt's."""

    name, game, reads, observers = "prompt-loss", Membership(), (Prompts,), ("server", "participant")
    view: Candidates

    def start(self) -> None:
        self._sent: list[tuple[int, int, Prompts]] = []

    def observe(self, heard: Heard) -> None:
        self._sent += heard.rows()

    def finish(self) -> np.ndarray:
        view, gains = self.view, self.view.table()
        model = view.method.prompt_model(view.public)
        if model is None or self._sent[0][2].vectors.shape[2] < len(model.start):
            raise NotApplicableError("The method has no prompt_model that takes its prompts.")
        latents = torch.cat([model.encode(part) for part in view.x.split(model.rows_at_once)])
        null = model.steady_losses(latents, model.start.expand(len(latents), -1), _DRAWS)
        for federation in range(view.federations):
            asked, prompts = [torch.zeros(0, dtype=torch.long)], [model.start[None][:0]]
            for _, sender, sent in (row for row in self._sent if row[0] == federation):
                own = torch.from_numpy(view.held_by(sender))
                candidate, slot = (view.y[own, None] == sent.classes(view.facts.classes)[0]).nonzero().T
                asked.append(own[candidate])
                prompts.append(sent.vectors[0, slot, : len(model.start)])
            index = torch.cat(asked)
            drops = null[index] - model.steady_losses(latents[index], torch.cat(prompts), _DRAWS)
            gains[federation] = torch.full_like(null, -1.0).scatter_reduce_(0, index, drops, "amax")
        return gains
