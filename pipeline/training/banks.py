"""What fine-tuning reads its batches from: decoded images, or cached pool5 features.

Both lie in a mapped file, of which the system keeps in memory only what it can spare.
"""

import mmap
from collections.abc import Iterable
from typing import IO

import numpy as np
import torch

from ..features.quantised import Features
from ..features.warp import Warp, Windows, flat_pixels
from ..hardware.batching import has_room_for
from .sampling import Batch


class PixelBank:
    """Every image in one flat array, which the warp reads in place.

    A GPU gets its own copy if that fits in half of its free memory.
    """

    def __init__(self, images: Iterable[np.ndarray], file: IO[bytes], device: torch.device) -> None:
        sizes = []
        for image in images:
            file.write(flat_pixels(image).data)
            sizes.append(image.shape[1::-1])
        file.flush()
        self.sizes = np.array(sizes, np.int64)
        self.origins = np.cumsum([0, *self.sizes.prod(axis=1)[:-1]])
        self._mapping = mmap.mmap(file.fileno(), 0)
        self.pixels = torch.frombuffer(self._mapping, dtype=torch.int32)
        if has_room_for(device, self.pixels.nbytes):
            self.pixels = self.pixels.to(device)

    def warp(self, warp: Warp, batch: Batch) -> torch.Tensor:
        origins, sizes = self.origins[batch.images], self.sizes[batch.images]
        warped = warp(self.pixels, Windows(batch.boxes, origins, sizes, batch.mirrored))
        _release(self._mapping)
        return warped


class RowBank:
    """The pool5 rows of just those windows that `batches` hold. `images` has every row of each."""

    def __init__(
        self, batches: Iterable[Batch], images: Iterable[Features], file: IO[bytes]
    ) -> None:
        self._keys = np.unique(np.concatenate(list(map(_keys, batches))))
        scales, offsets = [], []
        for index, features in enumerate(images):
            first, end = np.searchsorted(self._keys, [index << 32, (index + 1) << 32])
            own = features[self._keys[first:end] - (index << 32)]
            file.write(own.codes.tobytes())
            scales.append(own.scale)
            offsets.append(own.offset)
        file.flush()
        self._mapping = mmap.mmap(file.fileno(), 0)
        codes = np.frombuffer(self._mapping, np.uint8).reshape(len(self._keys), -1)
        self._features = Features(codes, np.concatenate(scales), np.concatenate(offsets))

    def __call__(self, batch: Batch) -> torch.Tensor:
        rows = self._features[np.searchsorted(self._keys, _keys(batch))]
        _release(self._mapping)
        return torch.from_numpy(rows.decode())


def _keys(batch: Batch) -> np.ndarray:
    return (batch.images.astype(np.int64) << 32) + batch.rows


def _release(mapping: mmap.mmap) -> None:
    """The pages stay in the system's cache, but stop counting against this process."""
    if hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
