"""R-CNN's features: each region is warped, and has a pass of the network to itself."""

from collections.abc import Callable, Collection, Generator, Iterable
from functools import partial

import numpy as np
import torch

from ..hardware.batching import batch_size, batches, chunk_size
from ..hardware.devices import choose_device, choose_dtype, true_float32
from ..hardware.threads import map_ahead
from ..hardware.winograd import use_winograd
from .backbones.backbone import Backbone
from .backbones.catalogue import create_backbone
from .backbones.new_layers import PREFIX, WithNewLayers
from .backbones.pretrained import as_tensors
from .quantised import Features
from .rounding import Quantised, fetched, quantise
from .spec import NetworkSpec, Weights
from .warp import Warp, Windows, flat_pixels

_Job = Callable[[], dict[str, Features]]
_Stream = Generator[dict[str, Features], None, None]


def backbone_for(spec: NetworkSpec, weights: Weights) -> Backbone:
    """The one that `weights` fit, with new layers if they have any. They are yet to be loaded."""
    backbone = create_backbone(spec.name, spec.size, spec.options)
    if (fc6 := weights.get(f"{PREFIX}fc6.weight")) is None:
        return backbone
    return WithNewLayers(backbone, inputs=fc6.shape[1], width=len(fc6))


def load_network(
    spec: NetworkSpec, weights: Weights, layers: Collection[str]
) -> tuple[Backbone, Warp]:
    """The backbone, which shares the memory of `weights`, and the warp that feeds it."""
    backbone = backbone_for(spec, weights)
    backbone.load(as_tensors(weights), layers)
    return backbone, Warp(spec.size, spec.context, spec.mode, backbone.mean, backbone.std)


class WarpedFeatures:
    """`RegionFeatures` of pool5 and `layers`."""

    def __init__(
        self, spec: NetworkSpec, weights: Weights, layers: Collection[str], device: str | None
    ) -> None:
        self.layers = tuple(layers)
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, spec.precision)
        self.backbone, self.warp = load_network(spec, weights, layers)
        self.batch_size = batch_size(self.device, self.backbone.eval(), spec.size)
        self._derives = bool(set(layers) & set(self.backbone.derived))
        self._chunk_size = chunk_size(self.batch_size, self._derives)
        self.backbone.fold_batch_norm()
        self.backbone.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore
        use_winograd(self.backbone, self.device, self.dtype)

    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> dict[str, Features]:
        """One row for each of `boxes`, of which there must be at least one."""
        [features] = self.stream([image], [boxes])
        return features

    def stream(self, images: Iterable[np.ndarray], boxes: Iterable[np.ndarray]) -> _Stream:
        """A call for each image in turn. Decoding the next and using the last overlap with it.

        Batches never span images, so that a photograph gets the very features of the cache.
        """

        def jobs(image: np.ndarray, own: np.ndarray) -> list[_Job]:
            pixels = torch.from_numpy(flat_pixels(image))
            return [
                partial(self._extract, pixels, image, own[rows])
                for rows in batches(len(own), self._chunk_size)
            ]

        return self._joined(map(jobs, images, boxes))

    def from_pool5(self, images: Iterable[Features]) -> _Stream:
        """What `stream` gives for fc6 and fc7, from cached pool5 and with no convolution."""
        return self._joined(
            [partial(self._extend, pool5[rows]) for rows in batches(len(pool5), self._chunk_size)]
            for pool5 in images
        )

    def _joined(self, images: Iterable[list[_Job]]) -> _Stream:
        with true_float32():
            for parts in map_ahead(images, self.device):
                yield {layer: Features.join([p[layer] for p in parts]) for layer in parts[0]}

    @torch.inference_mode()
    def _extract(
        self, pixels: torch.Tensor, image: np.ndarray, boxes: np.ndarray
    ) -> dict[str, Features]:
        pixels = pixels.to(self.device)
        direct = {"pool5", *self.layers}.difference(self.backbone.derived)
        parts: dict[str, list[Quantised]] = {layer: [] for layer in direct}
        for rows in batches(len(boxes), self.batch_size):
            warped = self.warp(pixels, Windows.of_image(image, boxes[rows])).to(self.dtype)
            for layer, values in self.backbone(warped, direct).items():
                parts[layer].append(quantise(values.flatten(1)))
        found = {layer: [*map(torch.cat, zip(*own))] for layer, own in parts.items()}
        return self._fetched(found | self._derived(found["pool5"]))

    @torch.inference_mode()
    def _extend(self, pool5: Features) -> dict[str, Features]:
        fields = [torch.from_numpy(field).to(self.device) for field in vars(pool5).values()]
        return self._fetched(self._derived(fields))

    def _derived(self, pool5: Quantised) -> dict[str, Quantised]:
        """They always start from the rounded pool5, so the cache is as good as the image."""
        if not self._derives:
            return {}
        codes, scale, offset = pool5
        values = (codes * scale[:, None]).add_(offset[:, None]).to(self.dtype)
        return {k: quantise(v) for k, v in self.backbone.derive(values, self.layers).items()}

    def _fetched(self, found: dict[str, Quantised]) -> dict[str, Features]:
        return {layer: fetched(fields, self.dtype) for layer, fields in found.items()}
