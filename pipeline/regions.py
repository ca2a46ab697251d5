"""An image's regions with their features: what training and detection take in."""

from typing import NamedTuple

import numpy as np

from .datasets.dataset import Sample
from .features import Features


class Regions(NamedTuple):
    """The first `objects` rows are the sample's `training_boxes`; the others are proposals."""

    sample: Sample
    boxes: np.ndarray
    features: dict[str, Features]  # by layer
    objects: int

    def proposals_only(self) -> "Regions":
        features = {layer: rows[self.objects :] for layer, rows in self.features.items()}
        return Regions(self.sample, self.boxes[self.objects :], features, 0)
