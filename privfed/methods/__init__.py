"""Federated methods, and all that it takes to write one. docs/writing-methods.md shows how."""

from privfed.engine.batches import Batch, Importance
from privfed.engine.cohort import Cohort, PerClient
from privfed.engine.federation import Federation
from privfed.engine.messages import (
    ByClass,
    ClassCounts,
    Descent,
    Gradient,
    Head,
    HeadUpdate,
    Labels,
    Logits,
    ModelWeights,
    Opaque,
    PartUpdate,
    PartWeights,
    Payload,
    Prompts,
    RecordSet,
    SparseUpdate,
    SyntheticSet,
    Update,
)
from privfed.engine.recipe import Models
from privfed.engine.released.kinds import Kind
from privfed.engine.schedule import ClientSums, LocalSGD, RecordSums, Schedule
from privfed.methods.base import Method, Settings
from privfed.methods.baselines.fedavg import FedAvg
from privfed.methods.class_outputs import ClassMeans
from privfed.models.networks.network import Outputs

__all__ = [
    "Batch", "ByClass", "ClassCounts", "ClassMeans", "ClientSums", "Cohort", "Descent", "FedAvg", "Federation",
    "Gradient", "Head", "HeadUpdate", "Importance", "Kind", "Labels", "LocalSGD", "Logits", "Method", "ModelWeights",
    "Models", "Opaque", "Outputs", "PartUpdate", "PartWeights", "Payload", "PerClient", "Prompts", "RecordSet",
    "RecordSums", "Schedule", "Settings", "SparseUpdate", "SyntheticSet", "Update",
]  # fmt: skip
