"""SPP-net's features: pooled from the image's map when they are asked for, and never stored."""

import numpy as np

from ..hardware.compiling import compiled
from .maps import CONTEXT, SAMPLES, FeatureMap
from .quantised import Features, round_row

_BINS = 3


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
        if self._whole is None and isinstance(rows, slice) and rows == slice(None):
            self._whole = self._pool(self._boxes)
        return self._pool(self._boxes[rows]) if self._whole is None else self._whole[rows]

    def decode(self) -> np.ndarray:
        return self[:].decode()

    def _pool(self, boxes: np.ndarray) -> Features:
        regions = boxes.astype(np.float32) * self._map.cells_a_pixel(*self._image_size)
        cells, rows, columns = self._map
        return Features(*_pool(cells.codes, cells.scale, cells.offset, rows, columns, regions))


@compiled(fastmath=True)
def _pool(
    codes: np.ndarray,
    scale: np.ndarray,
    offset: np.ndarray,
    rows: int,
    columns: int,
    regions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`pool_regions` of the grown regions, then rounding.

    Most regions touch few cells, so this visits only those, while they are still 8 bits.
    """
    count, channels = len(regions), codes.shape[1]
    pooled = np.empty(_BINS**2 * channels, np.float32)
    out = np.empty((count, len(pooled)), np.uint8)
    scales, offsets = np.empty(count, np.float32), np.empty(count, np.float32)
    for index, (x1, y1, x2, y2) in enumerate(regions):
        down, across = _weights(y1, y2, rows), _weights(x1, x2, columns)
        pooled[:] = 0
        for place in range(_BINS**2):
            total = pooled[place * channels : (place + 1) * channels]
            for y, y_weight in enumerate(down[place // _BINS]):
                if y_weight == 0:
                    continue
                for x, x_weight in enumerate(across[place % _BINS]):
                    if x_weight > 0:
                        cell, weight = y * columns + x, y_weight * x_weight
                        source, step, zero = (
                            codes[cell],
                            weight * scale[cell],
                            weight * offset[cell],
                        )
                        for i in range(channels):
                            total[i] += np.float32(source[i]) * step + zero
        scales[index], offsets[index] = round_row(pooled, out[index])
    return out, scales, offsets


@compiled()
def _weights(start: float, end: float, length: int) -> np.ndarray:
    """Bins x length."""
    weights = np.zeros((_BINS, length), np.float32)
    for sample in range(_BINS * SAMPLES):
        share = (sample + 0.5) / (_BINS * SAMPLES) - 0.5
        place = (start + end) / 2 + CONTEXT * (end - start) * share - 0.5
        if -1 <= place <= length:
            cell, beyond = divmod(min(max(place, 0.0), length - 1.0), 1.0)
            weights[sample // SAMPLES, int(cell)] += (1 - beyond) / SAMPLES
            weights[sample // SAMPLES, min(int(cell) + 1, length - 1)] += beyond / SAMPLES
    return weights
