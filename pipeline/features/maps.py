"""An image's feature map, as it is cached."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..datasets.dataset import Sample
from .quantised import Features

# How regions are pooled from a map: grown by this, since the surroundings show whether a box holds
# all of its object; and with so many samples along each side of a bin.
CONTEXT, SAMPLES = 1.4, 4
_SIZES = (392, 504, 616, 784)  # longest sides
_SMALL_SHARE, _SMALL_PIXELS = 0.1, 20  # about a cell and a half
_TYPICAL_PIXELS, _OBJECTS_TO_JUDGE_A_CLASS = 28, 10  # two cells, for each class's median


class FeatureMap(NamedTuple):
    cells: Features  # row after row
    rows: int
    columns: int

    def decode(self) -> np.ndarray:
        """Rows x columns x channels."""
        return self.cells.decode().reshape(self.rows, self.columns, -1)

    def cells_a_pixel(self, width: int, height: int) -> np.ndarray:
        """What turns a box in the image's pixels into one in the map's cells."""
        return np.array([self.columns / width, self.rows / height] * 2, np.float32)


def size_for(samples: Sequence[Sample]) -> int:
    """The smallest image size at which the objects are large enough for the map's cells.

    Every class counts alike in mAP, so a class of small objects raises it, however few they are.
    """
    sides, labels = [], []
    for sample in samples:
        boxes = sample.boxes[counts := ~(sample.difficult | sample.crowd)]
        sides.append((boxes[:, 2:] - boxes[:, :2]).min(axis=1) / max(sample.width, sample.height))
        labels.append(sample.labels[counts])
    shares, classes = np.concatenate(sides), np.concatenate(labels)
    needed = _SMALL_PIXELS / np.quantile(shares, _SMALL_SHARE) if len(shares) else 0
    for label in np.flatnonzero(np.bincount(classes) >= _OBJECTS_TO_JUDGE_A_CLASS):
        needed = max(needed, _TYPICAL_PIXELS / np.median(shares[classes == label]))
    return next((size for size in _SIZES if size >= needed), _SIZES[-1])
