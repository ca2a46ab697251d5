"""An image's feature map, as it is cached."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..datasets.dataset import Sample
from .quantised import Features

_SIZES = (392, 504, 616, 784)  # longest sides
_SMALL_SHARE, _SMALL_PIXELS = 0.1, 20  # about a cell and a half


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
    """The smallest image size at which all but a tenth of the objects span more than a cell."""
    sides = [
        (boxes[:, 2:] - boxes[:, :2]).min(axis=1) / max(sample.width, sample.height)
        for sample in samples
        for boxes in [sample.boxes[~(sample.difficult | sample.crowd)]]
    ]
    small = np.quantile(shares, _SMALL_SHARE) if len(shares := np.concatenate(sides)) else 1
    return next((size for size in _SIZES if small * size >= _SMALL_PIXELS), _SIZES[-1])
