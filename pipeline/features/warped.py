"""R-CNN's features: each region is warped, and has a pass of the network to itself."""

from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterable
from functools import partial

import numpy as np
import torch

from ..hardware.batching import Batcher
from ..hardware.devices import choose_device, choose_dtype, true_float32
from ..hardware.threads import map_ahead, once
from ..hardware.transfers import Download, upload
from ..hardware.winograd import use_winograd
from .backbones.backbone import Backbone
from .backbones.catalogue import create_backbone
from .backbones.new_layers import PREFIX, WithNewLayers
from .backbones.pretrained import as_tensors
from .packed import Packed
from .quantised import Features
from .rounding import Quantised, dequantise, first_rows, pack, quantise, require_finite
from .spec import NetworkSpec, Weights
from .warp import Placement, Warp

_Job = Callable[[], tuple[Download, int]]  # the packed layers, and how many of their rows count
_Stream = Generator[dict[str, Packed], None, None]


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
    """From an image and its boxes to their features in pool5 and `layers`."""

    def __init__(
        self, spec: NetworkSpec, weights: Weights, layers: Collection[str], device: str | None
    ) -> None:
        self.layers = tuple(layers)
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, spec.precision)
        self.backbone, self.warp = load_network(spec, weights, layers)
        self._derives = bool(set(layers) & set(self.backbone.derived))
        self.batcher = Batcher(self.device, self.backbone.eval(), spec.size, has_fc6=self._derives)
        self.backbone.fold_batch_norm()
        self.backbone.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore
        use_winograd(self.backbone, self.device, self.dtype)

    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> dict[str, Features]:
        """One row for each of `boxes`, of which there must be at least one."""
        [features] = self.stream([image], [boxes])
        return {layer: rows.unpacked() for layer, rows in features.items()}

    def stream(self, images: Iterable[np.ndarray], boxes: Iterable[np.ndarray]) -> _Stream:
        """A call for each image in turn. Decoding the next and using the last overlap with it.

        Batches never span images, so that a photograph gets the very features of the cache.
        """

        def jobs(image: np.ndarray, own: np.ndarray) -> list[_Job]:
            uploaded = once(partial(self._image, image))
            placement = self.warp.place(own, image.shape[1::-1])
            return [
                partial(self._extract, uploaded, Placement(*(f[rows] for f in placement)), count)
                for rows, count in self.batcher.chunks(len(own))
            ]

        return self._joined(map(jobs, images, boxes))

    def from_pool5(self, images: Iterable[Features]) -> _Stream:
        """What `stream` gives for fc6 and fc7, from cached pool5 and with no convolution."""
        chunks = self.batcher.chunks
        return self._joined(
            [partial(self._extend, pool5[rows], count) for rows, count in chunks(len(pool5))]
            for pool5 in images
        )

    def _joined(self, images: Iterable[list[_Job]]) -> _Stream:
        with true_float32():
            for chunks in map_ahead(images, self.device):
                parts = defaultdict(list)
                for download, count in chunks:
                    for layer, fields in download.result().items():
                        parts[layer].append(rows := first_rows(fields, count))
                        require_finite(rows.scale, self.dtype)
                yield {layer: Packed.join(own) for layer, own in parts.items()}

    def _image(self, image: np.ndarray) -> torch.Tensor:
        return self.warp.normalised(upload(image[None], self.device))

    @torch.inference_mode()
    def _extract(
        self, image: Callable[[], torch.Tensor], placement: Placement, count: int
    ) -> tuple[Download, int]:
        placement = upload(placement, self.device)
        direct = sorted({"pool5", *self.layers}.difference(self.backbone.derived))

        def batch(rows: slice) -> dict[str, Quantised]:
            warped = self.warp(image(), Placement(*(f[rows] for f in placement)), self.dtype)
            return {k: quantise(v.flatten(1)) for k, v in self.backbone(warped, direct).items()}

        parts = self.batcher.map(batch, len(placement.start))
        found = {k: [*map(torch.cat, zip(*(part[k] for part in parts)))] for k in direct}
        return _sent(found | self._derived(found["pool5"])), count

    @torch.inference_mode()
    def _extend(self, pool5: Features, count: int) -> tuple[Download, int]:
        return _sent(self._derived(upload([*vars(pool5).values()], self.device))), count

    def _derived(self, pool5: Quantised) -> dict[str, Quantised]:
        """They always start from the rounded pool5, so the cache is as good as the image."""
        if not self._derives:
            return {}
        layers = self.backbone.derive(dequantise(pool5).to(self.dtype), self.layers)
        return {layer: quantise(values) for layer, values in layers.items()}


def _sent(found: dict[str, Quantised]) -> Download:
    return Download({layer: pack(fields) for layer, fields in found.items()})
