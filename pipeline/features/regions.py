"""An image's regions with their features: what training and detection take in."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

import numpy as np

from ..datasets.dataset import Sample
from .quantised import Features


class FeatureRows(Protocol):
    """A row for each region: `Features`, or something that computes them when asked."""

    @property
    def width(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice | np.ndarray) -> Features: ...

    def decode(self) -> np.ndarray: ...


class Regions(NamedTuple):
    """The first `objects` rows are the sample's `gt_boxes`; the others are proposals."""

    sample: Sample
    boxes: np.ndarray
    features: Mapping[str, FeatureRows]  # by layer
    objects: int

    def proposals_only(self) -> "Regions":
        features = {layer: rows[self.objects :] for layer, rows in self.features.items()}
        return Regions(self.sample, self.boxes[self.objects :], features, 0)
