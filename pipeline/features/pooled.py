"""SPP-net's features: pooled from the image's map when they are asked for, and never stored."""

import numpy as np
import torch

from ..hardware.batching import pooling_batches
from .maps import FeatureMap
from .pooling import grown, pool_regions
from .quantised import Features
from .rounding import fetched, quantise

_BINS, _CONTEXT = 3, 1.4


class PooledFeatures:
    """`FeatureRows`. Taking a few rows, as regression does, pools only those."""

    def __init__(self, cells: FeatureMap, boxes: np.ndarray, image_size: tuple[int, int]) -> None:
        self._map, self._boxes, self._image_size = cells, boxes, image_size
        self._whole: Features | None = None

    @property
    def width(self) -> int:
        return _BINS**2 * self._map.cells.width

    def __len__(self) -> int:
        return len(self._boxes)

    def __getitem__(self, rows: slice | np.ndarray) -> Features:
        return self._pool(self._boxes[rows]) if self._whole is None else self._whole[rows]

    def decode(self) -> np.ndarray:
        self._whole = self[:]
        return self._whole.decode()

    def _pool(self, boxes: np.ndarray) -> Features:
        scale = self._map.cells_a_pixel(*self._image_size)
        regions = grown(torch.from_numpy(boxes.astype(np.float32) * scale), _CONTEXT)
        cells = torch.from_numpy(self._map.decode())
        return Features.join([
            fetched(quantise(pool_regions(cells, batch, _BINS).flatten(1)), cells.dtype)
            for batch in pooling_batches(regions)
        ])  # fmt: skip
