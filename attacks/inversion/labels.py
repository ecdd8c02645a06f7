"""Labels from the last layer's gradient under softmax cross-entropy (Zhao et al., 2020; Wainakh et al., 2022)."""

import torch
from torch import Tensor


def recover_labels(gradient: Tensor, batch_size: int = 1, mean_probabilities: Tensor | None = None) -> Tensor:
    """A batch's labels, sorted, read from its cross-entropy gradient (Zhao et al., 2020; Wainakh et al., 2022).

    Args:
        gradient: That of the last bias, [classes]. The last weight's, [classes, features], also works if the
            features are not negative.
        batch_size: The number of labels.
        mean_probabilities: The model's mean prediction on public data. The bias gradient of the mean loss is that
            minus the class shares, so counting from it is more exact, but needs the gradient's true scale.

    >>> recover_labels(torch.tensor([0.2, -0.7, 0.5]))
    tensor([1])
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
