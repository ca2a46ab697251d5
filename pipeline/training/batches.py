"""Which whole images each step of a successor's training sees, and what they teach."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from ..datasets.dataset import Sample
from .targets import Targets

# Images are shuffled within a few runs of neighbours at a time, so that few shards are in memory.
_RUN, _RUNS_AT_ONCE = 64, 8
_EPOCHS_OF_VOC, _IMAGES_OF_VOC = 8, 5000
_FEWEST_IMAGES_SEEN = 1200
_OBJECTS_OF_A_FULL_IMAGE = 4


def epochs_for(samples: Sequence[Sample]) -> int:
    """A small dataset needs more passes than a large one, though fewer steps.

    A crowded image teaches as much as several of VOC's.
    """
    size = max(len(samples), sum(len(each.gt_boxes) for each in samples) / _OBJECTS_OF_A_FULL_IMAGE)
    epochs = _EPOCHS_OF_VOC * (_IMAGES_OF_VOC / size) ** 0.35
    return round(max(2, epochs, _FEWEST_IMAGES_SEEN / len(samples)))


@dataclass(frozen=True)
class Batching:
    epochs: int
    batch_size: int
    mirror: bool
    seed: int


class Example(NamedTuple):
    sample: Sample
    proposals: np.ndarray
    is_mirrored: bool

    def oriented(self, values: np.ndarray) -> np.ndarray:
        """Its pixels, or its map."""
        return values[:, ::-1] if self.is_mirrored else values

    def targets(self) -> Targets:
        """As if its map had one cell."""
        sample = self.sample

        def as_shares(boxes: np.ndarray) -> torch.Tensor:
            shares = boxes / ((sample.width, sample.height) * 2)
            if self.is_mirrored:
                shares = shares[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (1, 0, 1, 0)
            return torch.tensor(shares).float()

        objects = as_shares(sample.gt_boxes), torch.tensor(sample.gt_labels)
        crowds = as_shares(sample.boxes[sample.crowd])
        return Targets(1, 1, *objects, crowds, as_shares(self.proposals))


class Batches:
    """Each step's examples. `proposals` are by image, for a method that takes them."""

    def __init__(
        self, batching: Batching, samples: Sequence[Sample], proposals: Sequence[np.ndarray] | None
    ) -> None:
        self._batching, self._samples = batching, samples
        self._proposals = proposals or [np.empty((0, 4))] * len(samples)
        rng = np.random.default_rng(batching.seed)
        self._images = [batch for _ in range(batching.epochs) for batch in self._epoch(rng)]

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, step: int) -> list[Example]:
        images, batching = self._images[step], self._batching
        is_mirrored = np.random.default_rng([batching.seed, step]).random(len(images)) < 0.5
        return [
            Example(self._samples[image], self._proposals[image], mirrored and batching.mirror)
            for image, mirrored in zip(images, is_mirrored)
        ]

    def _epoch(self, rng: np.random.Generator) -> Iterator[list[int]]:
        count, size = len(self._samples), self._batching.batch_size
        starts = rng.permutation(range(0, count, _RUN))
        for runs in np.array_split(starts, -(-len(starts) // _RUNS_AT_ONCE)):
            images = rng.permutation([i for start in runs for i in range(start, count)[:_RUN]])
            # Upright images go together, since padding them to the others' width is wasted work.
            images = sorted(images, key=lambda i: self._samples[i].height > self._samples[i].width)
            yield from (images[i : i + size] for i in rng.permutation(range(0, len(images), size)))
