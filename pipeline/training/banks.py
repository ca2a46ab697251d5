"""What fine-tuning reads its batches from: decoded images, or cached pool5 features.

Both lie in a mapped file, of which the system keeps in memory only what it can spare.
"""

import mmap
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
import torch

from ..features.quantised import Features
from ..features.warp import Placement, Warp
from ..hardware.batching import has_room_for, is_worth_uploading
from ..hardware.transfers import upload
from .sampling import Batch

_CPU = torch.device("cpu")


class Unwarped(NamedTuple):
    """Windows for a device to warp. The image of each starts at `origins[i]`."""

    pixels: Any  # or None, where the device has the whole bank
    origins: Any
    widths: Any
    placement: Placement


class PixelBank:
    """Every image in one flat array, with an int32 for each pixel, so that it takes one read.

    A GPU gets its own copy if that fits in half of its free memory, and else each batch's images.
    """

    def __init__(self, images: Iterable[np.ndarray], file: IO[bytes], device: torch.device) -> None:
        sizes = []
        for image in images:
            file.write(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).data)
            sizes.append(image.shape[1::-1])
        file.flush()
        self._device, self._sizes = device, np.array(sizes, np.int64)
        self._starts = np.cumsum([0, *self._sizes.prod(axis=1)])
        self._mapping = mmap.mmap(file.fileno(), 0)
        self._pixels, self.on_device = np.frombuffer(self._mapping, np.int32), None
        if has_room_for(device, self._pixels.nbytes):
            self.on_device = torch.from_numpy(self._pixels).to(device)
            _release(self._mapping)

    def windows(self, warp: Warp, batch: Batch) -> Unwarped | torch.Tensor:
        """The host's share of the work. That is all of it, if the images are too large to send."""
        sizes = self._sizes[batch.images]
        placement = warp.place(batch.boxes, sizes, batch.mirrored)
        windows = Unwarped(None, self._starts[batch.images], sizes[:, 0], placement)
        if self.on_device is not None:
            return windows
        distinct, places = np.unique(batch.images, return_inverse=True)
        images = [self._pixels[self._starts[i] : self._starts[i + 1]] for i in distinct]
        if is_worth_uploading(self._device, sum(each.nbytes for each in images)):
            origins = np.cumsum([0, *map(len, images)])[places]
            windows = windows._replace(pixels=np.concatenate(images), origins=origins)
        else:
            windows = warp.across_images(*upload(windows._replace(pixels=self._pixels), _CPU))
        _release(self._mapping)
        return windows

    def warped(self, warp: Warp, windows: Unwarped | torch.Tensor) -> torch.Tensor:
        """The device's share, once `windows` are uploaded."""
        if not isinstance(windows, Unwarped):
            return windows
        pixels = self.on_device if windows.pixels is None else windows.pixels
        return warp.across_images(*windows._replace(pixels=pixels))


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

    def windows(self, warp: Warp, batch: Batch) -> torch.Tensor:
        rows = self._features[np.searchsorted(self._keys, _keys(batch))]
        _release(self._mapping)
        return torch.from_numpy(rows.decode())

    def warped(self, warp: Warp, windows: torch.Tensor) -> torch.Tensor:
        """They were warped before they were cached."""
        return windows


def _keys(batch: Batch) -> np.ndarray:
    return (batch.images.astype(np.int64) << 32) + batch.rows


def _release(mapping: mmap.mmap) -> None:
    """The pages stay in the system's cache, but stop counting against this process."""
    if hasattr(mmap, "MADV_DONTNEED"):
        mapping.madvise(mmap.MADV_DONTNEED)
