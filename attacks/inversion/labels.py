"""Labels from the last layer's gradient under softmax cross-entropy (Zhao et al., 2020; Wainakh et al., 2022)."""

import torch
from torch import Tensor


def recover_labels(gradient: Tensor, batch_size: int = 1, mean_probabilities: Tensor | None = None) -> Tensor:
    """The batch's labels, sorted, from the last bias gradient [classes].

    A weight gradient [classes, features] also works if the features are not negative. For a batch, the bias
    gradient of the mean loss is the mean prediction minus the class shares: give the model's `mean_probabilities`
    on public data to count labels from that, which is more exact but needs the gradient's true scale.
    """
    if gradient.ndim not in (1, 2) or batch_size < 1:
        raise ValueError("expected a gradient [classes] or [classes, features], and a batch size of at least 1")
    entries = gradient.double().reshape(len(gradient), -1).sum(1).nan_to_num(0)
    labels: list[int] = []
    if mean_probabilities is not None:
        entries, each = entries - mean_probabilities, -1 / batch_size
    else:
        each = float(entries.clamp(max=0).sum()) / batch_size
        labels = [int(label) for label in entries.argsort()[:batch_size] if entries[label] < 0]
        entries[labels] -= each
    while len(labels) < batch_size:
        labels.append(int(entries.argmin()))
        entries[labels[-1]] -= each
    return torch.tensor(sorted(labels))
