"""The batches of windows that fine-tuning draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..datasets.held_out import held_out_of_finetuning
from ..errors import RcnnError
from .labels import BACKGROUND

_HELD_OUT_BATCHES = 4


@dataclass(frozen=True)
class Sampling:
    """How batches are drawn, and treated."""

    batch_size: int
    foreground_fraction: float
    mirror: bool
    freeze_batch_norm: bool
    seed: int


class Batch(NamedTuple):
    images: np.ndarray
    rows: np.ndarray  # each window's place among its image's regions
    boxes: np.ndarray
    mirrored: np.ndarray
    labels: np.ndarray


class WindowPool:
    """The labelled regions of some images. Those with a negative label are never drawn."""

    def __init__(
        self, images: Sequence[int], boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]
    ) -> None:
        self.images = np.repeat(np.array(images, np.int32), [len(each) for each in boxes])
        self.rows = np.concatenate([np.arange(0), *map(np.arange, map(len, boxes))], dtype=np.int32)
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
                "finetune.positive_iou, or keep more proposals"
            )

    def draw(
        self, rng: np.random.Generator, size: int, foreground_fraction: float, *, mirror: bool
    ) -> Batch:
        """Uniformly and with replacement from each pool, with no balance of images or classes."""
        objects = min(max(1, round(size * foreground_fraction)), size - 1)
        drawn = np.concatenate(
            [rng.choice(self.foreground, objects), rng.choice(self.background, size - objects)]
        )
        mirrored = (rng.random(size) < 0.5) & mirror
        windows = self.images[drawn], self.rows[drawn], self.boxes[drawn]
        return Batch(*windows, mirrored, self.labels[drawn])


def window_pools(
    ids: Sequence[str], boxes: Sequence[np.ndarray], labels: Sequence[np.ndarray]
) -> tuple[WindowPool, WindowPool]:
    """Windows to train on, and windows from a few other images to watch progress on."""
    held_out = set(held_out_of_finetuning(ids))

    def pool(is_held_out: bool) -> WindowPool:
        rows = [row for row, id in enumerate(ids) if (id in held_out) == is_held_out]
        return WindowPool(rows, [boxes[row] for row in rows], [labels[row] for row in rows])

    training = pool(False)
    training.require_both_kinds()
    return training, pool(True)


class Draws:
    """A batch depends on its step alone."""

    def __init__(self, sampling: Sampling, training: WindowPool, held_out: WindowPool) -> None:
        self.sampling, self._training, self._held_out = sampling, training, held_out

    def training(self, step: int) -> Batch:
        return self._draw(self._training, step, mirror=self.sampling.mirror)

    def held_out(self) -> list[Batch]:
        """The same few batches each time, or none if the data is too small to spare them."""
        count = _HELD_OUT_BATCHES if self._held_out.has_both_kinds else 0
        return [self._draw(self._held_out, index, mirror=False) for index in range(count)]

    def _draw(self, pool: WindowPool, step: int, *, mirror: bool) -> Batch:
        sampling = self.sampling
        rng = np.random.default_rng([sampling.seed, step])
        return pool.draw(rng, sampling.batch_size, sampling.foreground_fraction, mirror=mirror)
