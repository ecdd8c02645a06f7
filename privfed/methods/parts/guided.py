"""The settings and the guided local training that FedL2G, FedProto and FedDistill share."""

from abc import abstractmethod
from typing import ClassVar

from pydantic import Field
from torch import Tensor
from torch.nn import functional

from privfed.engine.batches import Batch
from privfed.methods.base import Levels
from privfed.methods.parts.personal_training import PersonalMethod, PersonalSettings
from privfed.models.networks.network import Outputs


class GuidedSettings(PersonalSettings):
    """The settings of guided training."""

    pooled_head: bool = False
    guide_share: float = Field(0.1, gt=0, lt=1)


class GuidedMethod(PersonalMethod):
    """A method whose clients keep their own models, and pull each record's output towards a vector for its class.

    `guides` are each client's copy of those vectors, [clients, classes, width].
    """

    Settings: ClassVar[type[GuidedSettings]] = GuidedSettings
    settings: GuidedSettings
    levels: ClassVar[Levels] = ("none",)
    needs_classes = True

    @property
    @abstractmethod
    def guides_features(self) -> bool:
        """Whether the vectors are features, and not logits."""

    @abstractmethod
    def pull(self, guided: Tensor, targets: Tensor) -> Tensor:
        """Each record's loss for its distance from its class's vector."""

    def feature_models(self) -> tuple[str, ...]:
        return tuple(self.settings.architectures) if self.guides_features else ()

    @property
    def width(self) -> int:
        """That of a class's vector."""
        return self.settings.feature_width if self.guides_features else self.facts.classes

    @property
    def head_width(self) -> int | None:
        """The width of the features that every head reads, or None if each reads its model's own."""
        return self.settings.feature_width if self.settings.pooled_head else None

    def guided(self, outputs: Outputs) -> Tensor:
        """g(x): the logits, or the features averaged down or repeated to the common width."""
        if not self.guides_features:
            return outputs.logits
        features = outputs.features
        return features if features.shape[2] == self.width else functional.adaptive_avg_pool1d(features, self.width)

    def losses(self, guides: Tensor, known: Tensor | None, batch: Batch, outputs: Outputs) -> Tensor:
        """The task's loss and the pull. A class whose vector is not `known` adds no pull."""
        pull = self.pull(self.guided(outputs), guides[batch.clients[:, None], batch.y])
        return self.facts.task.losses(outputs.logits, batch.y) + (
            pull if known is None else pull * known[batch.clients[:, None], batch.y]
        )
