"""Training heads on cached maps."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..datasets.dataset import Sample
from ..detectors.network import MapNetwork
from ..features.maps import FeatureMap
from .loop import Tensors
from .targets import Targets

# Images are shuffled within a few runs of neighbours at a time, so that few shards are in memory.
_RUN, _RUNS_AT_ONCE = 64, 8
_EPOCHS_OF_VOC, _IMAGES_OF_VOC = 8, 5000
_FEWEST_IMAGES_SEEN = 1200


def epochs_for(images: int) -> int:
    """A small dataset needs more passes than a large one, though fewer steps."""
    epochs = _EPOCHS_OF_VOC * (_IMAGES_OF_VOC / images) ** 0.35
    return round(max(2, epochs, _FEWEST_IMAGES_SEEN / images))


@dataclass(frozen=True)
class Batching:
    epochs: int
    batch_size: int
    mirror: bool
    seed: int


class MapObjective:
    """The `Objective` of a `MapNetwork`. `proposals` are by image, for a method that takes them."""

    def __init__(
        self,
        model: MapNetwork,
        batching: Batching,
        samples: Sequence[Sample],
        proposals: Sequence[np.ndarray] | None,
        read_map: Callable[[str], FeatureMap],
    ) -> None:
        self.model, self._batching, self._read_map = model, batching, read_map
        self._samples, self._proposals = samples, proposals
        rng = np.random.default_rng(batching.seed)
        self.batches = [batch for _ in range(batching.epochs) for batch in self._epoch(rng)]

    def batch(self, step: int) -> Tensors:
        images, batching = self.batches[step], self._batching
        is_mirrored = np.random.default_rng([batching.seed, step]).random(len(images)) < 0.5
        maps = [self._read_map(self._samples[image].id) for image in images]
        shape = max(m.rows for m in maps), max(m.columns for m in maps), maps[0].cells.width
        padded, targets = np.zeros((len(maps), *shape), np.float32), []
        for place, image, own, mirrored in zip(padded, images, maps, is_mirrored & batching.mirror):
            # The mirrored map stands in for the mirrored image's, which would double the cache.
            place[: own.rows, : own.columns] = own.decode()[:, :: -1 if mirrored else 1]
            targets.append(self._targets(image, own, mirrored))
        return torch.from_numpy(padded), *targets

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        return self.model.losses(batch[0], batch[1:])

    def held_out(self, device: torch.device) -> list[float | None]:
        return []

    def _epoch(self, rng: np.random.Generator) -> Iterator[list[int]]:
        count, size = len(self._samples), self._batching.batch_size
        starts = rng.permutation(range(0, count, _RUN))
        for runs in np.array_split(starts, -(-len(starts) // _RUNS_AT_ONCE)):
            images = rng.permutation([i for start in runs for i in range(start, count)[:_RUN]])
            # Upright images go together, since padding them to the others' width is wasted work.
            images = sorted(images, key=lambda i: self._samples[i].height > self._samples[i].width)
            yield from (images[i : i + size] for i in rng.permutation(range(0, len(images), size)))

    def _targets(self, image: int, cells: FeatureMap, mirrored: bool) -> Targets:
        sample = self._samples[image]

        def in_cells(boxes: np.ndarray) -> torch.Tensor:
            if mirrored:
                boxes = boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (sample.width, 0, sample.width, 0)
            return torch.tensor(boxes * cells.cells_a_pixel(sample.width, sample.height)).float()

        return Targets(
            cells.rows,
            cells.columns,
            in_cells(sample.gt_boxes),
            torch.tensor(sample.gt_labels),
            in_cells(sample.boxes[sample.crowd]),
            in_cells(self._proposals[image] if self._proposals else np.empty((0, 4))),
        )
