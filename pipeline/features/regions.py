"""An image's regions with their features: what training and detection take in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..datasets.dataset import Sample
from .quantised import Features

# From an image and at least one box to a row of features for each box, by layer.
RegionFeatures = Callable[[np.ndarray, np.ndarray], dict[str, Features]]


class Regions(NamedTuple):
    """The first `objects` rows are the sample's `gt_boxes`; the others are proposals."""

    sample: Sample
    boxes: np.ndarray
    features: dict[str, Features]  # by layer
    objects: int

    def proposals_only(self) -> "Regions":
        features = {layer: rows[self.objects :] for layer, rows in self.features.items()}
        return Regions(self.sample, self.boxes[self.objects :], features, 0)
