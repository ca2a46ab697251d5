"""Training the backbone together with the heads, from images, as the papers do."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import nn

from ..detectors.map_heads import create_network
from ..features.backbones.pretrained import as_arrays
from ..features.spec import MapSpec, Weights
from ..features.trunk import TrunkLayers
from ..heads.spec import TRUNK, HeadSpec
from .batches import Batches
from .loop import Tensors

_FC_LAYERS = "heads.head.hidden"


class WholeNetwork(nn.Module):
    def __init__(self, maps: MapSpec, heads: HeadSpec, start: Weights, seed: int) -> None:
        super().__init__()
        own = {name: array.copy() for name, array in start.items()}  # Training changes them.
        self.trunk = TrunkLayers(maps, own, raw=heads.has_fc6)
        self.trunk.backbone.freeze_first_layers()
        self.heads = create_network(heads, seed)
        self.pretrained = ("trunk", _FC_LAYERS) if heads.has_fc6 else ("trunk",)
        if heads.has_fc6:
            fc6_and_fc7 = [name for name in start if name not in self._trunk_tensors()]
            layers = self.get_submodule(_FC_LAYERS)
            tensors = (torch.from_numpy(start[name]) for name in fc6_and_fc7)
            layers.load_state_dict(dict(zip(layers.state_dict(), tensors, strict=True)))

    def train(self, mode: bool = True) -> Self:
        """A few images are too few for batch normalisation, so its statistics stay as they are."""
        super().train(mode)
        self.trunk.eval()
        return self

    def weights(self) -> Weights:
        """The heads', and after `TRUNK` the backbone's."""
        trunk = {TRUNK + name: tensor for name, tensor in self._trunk_tensors().items()}
        return as_arrays(self.heads.state_dict() | trunk)

    def _trunk_tensors(self) -> dict[str, torch.Tensor]:
        backbone = self.trunk.backbone
        tensors = backbone.net.state_dict()
        return {name: tensors[name] for name in backbone.tensors_for("pool5")}


class ImageObjective:
    """The `Objective` of a `WholeNetwork`. A batch is each image's pixels, then its targets."""

    def __init__(
        self, model: WholeNetwork, batches: Batches, read_image: Callable[[str], np.ndarray]
    ) -> None:
        self.model, self.batches, self._read_image = model, batches, read_image

    def batch(self, step: int) -> Tensors:
        parts = []
        for example in self.batches[step]:
            image = example.oriented(self._read_image(example.sample.id))
            parts += [self.model.trunk.resized(image), example.targets()]
        return tuple(parts)

    def losses(self, batch: Tensors) -> dict[str, torch.Tensor]:
        maps = [self.model.trunk(pixels) for pixels in batch[::2]]
        rows, columns = (max(each.shape[side] for each in maps) for side in (0, 1))
        padded = [
            nn.functional.pad(each, (0, 0, 0, columns - each.shape[1], 0, rows - len(each)))
            for each in maps
        ]
        targets = [own.on(*each.shape[:2]) for own, each in zip(batch[1::2], maps)]
        return self.model.heads.losses(torch.stack(padded), targets)

    def held_out(self, device: torch.device) -> list[float | None]:
        return []
