"""Fine-tuning's data: images decoded once, and the batches of windows drawn from them."""

import mmap
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

import numpy as np
import torch

from ..errors import RcnnError
from ..features.warp import Warp, Windows, flat_pixels
from ..hardware.batching import has_room_for
from .labels import BACKGROUND


class PixelBank:
    """Every image in one flat array, which the warp reads in place.

    It is a mapped file, of which the system keeps in memory only what it can spare. A GPU gets
    its own copy if that fits in half of its free memory.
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

    def warp(self, warp: Warp, batch: "Batch") -> torch.Tensor:
        origins, sizes = self.origins[batch.images], self.sizes[batch.images]
        warped = warp(self.pixels, Windows(batch.boxes, origins, sizes, batch.mirrored))
        # The pages stay in the system's cache, but stop counting against this process.
        if hasattr(mmap, "MADV_DONTNEED"):
            self._mapping.madvise(mmap.MADV_DONTNEED)
        return warped


class Batch(NamedTuple):
    images: np.ndarray
    boxes: np.ndarray
    mirrored: np.ndarray
    labels: np.ndarray


class WindowPool:
    """The labelled regions of some images. Those with a negative label are never drawn."""

    def __init__(
        self, images: Sequence[int], boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]
    ) -> None:
        self.images = np.repeat(np.array(images, np.int32), [len(each) for each in boxes])
        self.boxes = np.concatenate([np.empty((0, 4)), *boxes], dtype=np.float32)
        self.labels = np.concatenate([np.empty(0, np.int64), *labels])
        self.foreground = np.flatnonzero(self.labels > BACKGROUND)
        self.background = np.flatnonzero(self.labels == BACKGROUND)

    @property
    def has_both_kinds(self) -> bool:
        return len(self.foreground) > 0 and len(self.background) > 0

    def require_both_kinds(self) -> None:
        if not self.has_both_kinds:
            raise RcnnError(
                "fine-tuning needs both foreground and background regions: change "
                "finetune.positive_iou, or raise proposals.max_boxes"
            )

    def draw(
        self, rng: np.random.Generator, size: int, foreground_fraction: float, *, mirror: bool
    ) -> Batch:
        """Uniformly and with replacement from each pool, with no balance of images or classes."""
        objects = min(max(1, round(size * foreground_fraction)), size - 1)
        rows = np.concatenate(
            [rng.choice(self.foreground, objects), rng.choice(self.background, size - objects)]
        )
        mirrored = (rng.random(size) < 0.5) & mirror
        return Batch(self.images[rows], self.boxes[rows], mirrored, self.labels[rows])
