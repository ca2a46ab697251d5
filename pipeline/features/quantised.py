"""Feature vectors at 8 bits a value, the form in which they are cached, mined and scored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..hardware.compiling import compiled

LEVELS = 255
_TICKS = np.float32(2**14)  # in 1.0


@dataclass(frozen=True)
class Features:
    """Row i is `codes[i] * scale[i] + offset[i]`. After a ReLU the offset is 0, and 0 is exact."""

    codes: np.ndarray
    scale: np.ndarray
    offset: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Features"]) -> "Features":
        fields = zip(*((part.codes, part.scale, part.offset) for part in parts))
        return cls(*(np.concatenate(field) for field in fields))

    @property
    def width(self) -> int:
        return self.codes.shape[1]

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> "Features":
        return Features(self.codes[rows], self.scale[rows], self.offset[rows])

    def times(self, factor: float) -> "Features":
        return Features(self.codes, *(v * np.float32(factor) for v in (self.scale, self.offset)))

    def decode(self) -> np.ndarray:
        """N x width float32."""
        values = np.empty(self.codes.shape, np.float32)
        _decode(self.codes, self.scale, self.offset, values)
        return values


@compiled()
def _decode(codes: np.ndarray, scale: np.ndarray, offset: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(codes)):
        source, target, step, zero = codes[row], out[row], scale[row], offset[row]
        for i in range(len(source)):
            target[i] = np.float32(source[i]) * step + zero


@compiled(fastmath=True)
def round_row(values: np.ndarray, codes: np.ndarray) -> tuple[np.float32, np.float32]:
    """Fills `codes`, and returns their scale and offset. Values must lie within 100,000 of zero."""
    least = most = np.int32(0)  # Numba finds the range of integers ten times as fast.
    for i in range(len(values)):
        ticks = np.int32(values[i] * _TICKS)
        least, most = np.int32(min(least, ticks)), np.int32(max(most, ticks))
    low, high = np.float32(least - 1) / _TICKS, np.float32(most + 1) / _TICKS
    factor = np.float32(LEVELS) / (high - low)
    for i in range(len(values)):
        codes[i] = np.int32((values[i] - low) * factor + np.float32(0.5))
    return np.float32(1) / factor, low
