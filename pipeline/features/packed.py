"""Features as the cache holds them.

Most values are zero after a ReLU, so a bit marks the others and only they are kept.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..hardware.compiling import compiled
from .quantised import Features


@dataclass(frozen=True)
class Packed:
    mask: np.ndarray  # as `np.packbits` has each row
    values: np.ndarray  # row after row
    scale: np.ndarray
    offset: np.ndarray
    width: int

    @classmethod
    def join(cls, parts: Sequence["Packed"]) -> "Packed":
        mask, values, scale, offset = map(np.concatenate, zip(*(part.arrays for part in parts)))
        return cls(mask, values, scale, offset, parts[0].width)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.mask, self.values, self.scale, self.offset

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.arrays)

    def __getitem__(self, rows: np.ndarray) -> "Packed":
        by_row = np.split(self.values, np.bitwise_count(self.mask).sum(axis=1).cumsum()[:-1])
        values = np.concatenate([self.values[:0], *(by_row[row] for row in rows)])
        return Packed(self.mask[rows], values, self.scale[rows], self.offset[rows], self.width)

    def unpacked(self) -> Features:
        codes = np.unpackbits(self.mask, axis=1, count=self.width)
        _fill(codes.ravel(), self.values)
        return Features(codes, self.scale, self.offset)


@compiled()
def _fill(bits: np.ndarray, values: np.ndarray) -> None:
    """It has no branch. Numpy's boolean indexing mispredicts on such masks, and is slower."""
    taken, last = np.uint64(0), np.uint64(len(values) - 1)
    for i in range(len(bits) if len(values) else 0):
        bit = bits[i]
        bits[i] = bit * values[min(taken, last)]
        taken += np.uint64(bit)
