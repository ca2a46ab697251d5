"""Feature vectors at 8 bits a value, the form in which they are cached, mined and scored."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..hardware.compiling import compiled

LEVELS = 255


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
