"""Model inputs as the report shows them: images, or a table's row."""

import numpy as np

from privfed.data.dataset import Dataset
from privfed.data.encoding import FeatureEncoding, TableEncoding


def displayed(dataset: Dataset, inputs: np.ndarray) -> str | list[list[str]] | None:
    if isinstance(dataset.encoding, FeatureEncoding):
        return None
    if isinstance(dataset.encoding, TableEncoding):
        return [dataset.encoding.decode(row) for row in inputs[:1]]
    from reports.figures.reconstructions import encode_images  # matplotlib is slow to import

    return encode_images(dataset.encoding.decode(inputs))
