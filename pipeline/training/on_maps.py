"""Training heads on cached maps."""

from collections.abc import Callable

import numpy as np
import torch

from ..detectors.network import MapNetwork
from ..features.maps import FeatureMap
from .batches import Batches
from .loop import Tensors


class MapObjective:
    """The `Objective` of a `MapNetwork`."""

    def __init__(
        self, model: MapNetwork, batches: Batches, read_map: Callable[[str], FeatureMap]
    ) -> None:
        self.model, self.batches, self._read_map = model, batches, read_map

    def batch(self, step: int) -> Tensors:
        examples = self.batches[step]
        maps = [self._read_map(example.sample.id) for example in examples]
        shape = max(m.rows for m in maps), max(m.columns for m in maps), maps[0].cells.width
        padded, targets = np.zeros((len(maps), *shape), np.float32), []
        for place, example, own in zip(padded, examples, maps):
            # The mirrored map stands in for the mirrored image's, which would double the cache.
            place[: own.rows, : own.columns] = example.oriented(own.decode())
            targets.append(example.targets().on(own.rows, own.columns))
        return torch.from_numpy(padded), *targets

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        return self.model.losses(batch[0], batch[1:])

    def held_out(self, device: torch.device) -> list[float | None]:
        return []
