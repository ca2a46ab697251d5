"""The successors' features: one pass of the backbone over the whole image."""

from collections.abc import Iterable, Iterator
from functools import partial

import cv2
import numpy as np
import torch
from torch import nn
from torch.nn.functional import interpolate, layer_norm

from ..errors import RcnnError, reason
from ..hardware.devices import choose_device, choose_dtype, choose_precision, true_float32
from ..hardware.threads import map_ahead
from ..hardware.transfers import Download, constant, upload
from .backbones.catalogue import create_backbone
from .backbones.pretrained import as_tensors
from .integers import use_integers
from .maps import FeatureMap
from .quantised import Features
from .rounding import quantise, require_finite
from .spec import MapSpec, Weights

_SHORTEST_SIDE = 64  # AlexNet leaves nothing of less.


class TrunkLayers(nn.Module):
    """Every cell is normalised, so that one head fits any backbone. fc6 needs its cells `raw`."""

    def __init__(self, spec: MapSpec, weights: Weights, *, raw: bool = False) -> None:
        super().__init__()
        self.size, self.raw = spec.size, raw
        self.backbone = create_backbone(spec.name, None, spec.options, any_size=True).eval()
        self.backbone.load(as_tensors(weights), ["pool5"])

    def resized(self, image: np.ndarray) -> torch.Tensor:
        multiple, scale = self.backbone.side_multiple, self.size / max(image.shape[:2])
        sides = (max(side * scale, _SHORTEST_SIDE) for side in image.shape[1::-1])
        size = [round(side / multiple) * multiple for side in sides]
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        return torch.from_numpy(cv2.resize(image, size, interpolation=method))

    def forward(self, pixels: torch.Tensor, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """From one `resized` image to rows x columns x channels."""
        backbone = self.backbone
        mean, std = 255 * constant((backbone.mean, backbone.std), pixels.device)
        try:
            maps = backbone.feature_maps(((pixels - mean) / std).to(dtype).permute(2, 0, 1)[None])
            rows, columns = maps[0].shape[2:]
        except (AssertionError, ValueError) as error:
            raise RcnnError(f"{backbone.name} cannot take whole images: {reason(error)}") from None
        parts = []
        for layer in (each.float() for each in maps):
            if layer.shape[2:] != (rows, columns):
                layer = interpolate(layer, (rows, columns), mode="bilinear")
            cells = layer[0].permute(1, 2, 0)
            parts.append(cells if self.raw else layer_norm(cells, cells.shape[2:]))
        return torch.cat(parts, dim=2)


class Trunk:
    """From an image to its map, as it is cached."""

    def __init__(
        self, spec: MapSpec, weights: Weights, device: str | None, *, raw: bool = False
    ) -> None:
        self.device = choose_device(device)
        self.precision = choose_precision(self.device, spec.precision, trunk=spec.name)
        self.dtype = choose_dtype(self.device, self.precision)
        self.layers = TrunkLayers(spec, weights, raw=raw)
        self.layers.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore
        if self.precision == "int8":
            use_integers(self.layers.backbone.net)

    def __call__(self, image: np.ndarray) -> FeatureMap:
        with true_float32():
            return self._arrived(self._map(image))

    def stream(self, images: Iterable[np.ndarray]) -> Iterator[FeatureMap]:
        """A call for each image in turn, with a core for each."""
        with true_float32():
            for [found] in map_ahead(([partial(self._map, each)] for each in images), self.device):
                yield self._arrived(found)

    @torch.inference_mode()
    def _map(self, image: np.ndarray) -> Download:
        cells = self.layers(upload(self.layers.resized(image), self.device), self.dtype)
        return Download((quantise(cells.flatten(0, 1)), *cells.shape[:2]))

    def _arrived(self, download: Download) -> FeatureMap:
        (codes, scale, offset), rows, columns = download.result()
        require_finite(scale, self.dtype)
        return FeatureMap(Features(codes, scale, offset), rows, columns)
