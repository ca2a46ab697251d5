"""The successors' features: one pass of the backbone over the whole image."""

from collections.abc import Iterable, Iterator
from functools import partial

import cv2
import numpy as np
import torch
from torch.nn.functional import interpolate, layer_norm

from ..errors import RcnnError, reason
from ..hardware.devices import choose_device, choose_dtype, true_float32
from ..hardware.threads import map_ahead
from .backbones.catalogue import create_backbone
from .maps import FeatureMap
from .rounding import fetched, quantise
from .spec import MapSpec, Weights

_SHORTEST_SIDE = 64  # AlexNet leaves nothing of less.


class Trunk:
    """From an image to its map. Every cell is normalised, so that one head fits any backbone."""

    def __init__(self, spec: MapSpec, weights: Weights, device: str | None) -> None:
        self.size, self.device = spec.size, choose_device(device)
        self.dtype = choose_dtype(self.device, spec.precision)
        self.backbone = create_backbone(spec.name, None, spec.options, any_size=True).eval()
        self.backbone.load({k: torch.from_numpy(array) for k, array in weights.items()}, ["pool5"])
        self.backbone.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore

    def __call__(self, image: np.ndarray) -> FeatureMap:
        with true_float32():
            return self._map(image)

    def stream(self, images: Iterable[np.ndarray]) -> Iterator[FeatureMap]:
        """A call for each image in turn, with a core for each."""
        with true_float32():
            for [found] in map_ahead(([partial(self._map, each)] for each in images), self.device):
                yield found

    @torch.inference_mode()
    def _map(self, image: np.ndarray) -> FeatureMap:
        try:
            maps = self.backbone.feature_maps(self._input(image))
            rows, columns = maps[0].shape[2:]
        except (AssertionError, ValueError) as error:
            raise RcnnError(
                f"{self.backbone.name} cannot take whole images: {reason(error)}"
            ) from None
        parts = []
        for layer in (each.float() for each in maps):
            if layer.shape[2:] != (rows, columns):
                layer = interpolate(layer, (rows, columns), mode="bilinear")
            cells = layer[0].permute(1, 2, 0).flatten(0, 1)
            parts.append(layer_norm(cells, cells.shape[1:]))
        return FeatureMap(fetched(quantise(torch.cat(parts, dim=1)), self.dtype), rows, columns)

    def _input(self, image: np.ndarray) -> torch.Tensor:
        multiple, scale = self.backbone.side_multiple, self.size / max(image.shape[:2])
        sides = (max(side * scale, _SHORTEST_SIDE) for side in image.shape[1::-1])
        size = [round(side / multiple) * multiple for side in sides]
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        pixels = torch.from_numpy(cv2.resize(image, size, interpolation=method)).to(self.device)
        mean, std = (
            255 * torch.tensor(values, device=self.device)
            for values in (self.backbone.mean, self.backbone.std)
        )
        return ((pixels - mean) / std).to(self.dtype).permute(2, 0, 1)[None]
