"""From an image and its regions to their features."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch.fx.experimental.optimization import fuse

from ..errors import RcnnError
from ..features import LEVELS, Features
from .backbones import Backbone, create_backbone
from .devices import batch_pixels, choose_device, choose_dtype, true_float32
from .spec import NetworkSpec, Weights
from .warp import Warp, Windows, flat_pixels
from .winograd import use_winograd

Quantised = Sequence[torch.Tensor]  # the fields of `Features`


def load_network(
    spec: NetworkSpec, weights: Weights, layers: Collection[str]
) -> tuple[Backbone, Warp]:
    """The backbone, which shares the memory of `weights`, and the warp that feeds it."""
    backbone = create_backbone(spec.name, spec.size)
    backbone.load({name: torch.from_numpy(array) for name, array in weights.items()}, layers)
    return backbone, Warp(spec.size, spec.context, spec.mode, backbone.mean, backbone.std)


class Extractor:
    """Warps each region by itself and sends it through the network once, for pool5 and `layers`."""

    def __init__(
        self, spec: NetworkSpec, weights: Weights, layers: Collection[str], device: str | None
    ) -> None:
        self.layers = tuple(layers)
        self.device = choose_device(device)
        self.dtype = choose_dtype(self.device, spec.precision)
        self.batch_size = max(1, batch_pixels(self.device) // spec.size**2)
        self.backbone, self.warp = load_network(spec, weights, layers)
        self.backbone.eval()
        _fold_batch_norm(self.backbone)
        self.backbone.to(self.device, self.dtype, memory_format=torch.channels_last)  # type: ignore
        use_winograd(self.backbone, self.device, self.dtype)

    @torch.inference_mode()
    @true_float32()
    def __call__(self, image: np.ndarray, boxes: np.ndarray) -> dict[str, Features]:
        """One row for each of `boxes`, of which there must be at least one.

        Batches never span images, so that a photograph gets the very features of the cache.
        """
        pixels = torch.from_numpy(flat_pixels(image)).to(self.device)
        direct = {"pool5", *self.layers}.difference(self.backbone.derived)
        parts: dict[str, list[Quantised]] = {layer: [] for layer in direct}
        for batch in np.array_split(boxes, -(-len(boxes) // self.batch_size)):
            warped = self.warp(pixels, Windows.of_image(image, batch)).to(self.dtype)
            for layer, values in self.backbone(warped, direct).items():
                parts[layer].append(quantise(values.flatten(1)))
        found = {layer: [*map(torch.cat, zip(*batches))] for layer, batches in parts.items()}
        return self._fetched(found | self._derived(found["pool5"]))

    @torch.inference_mode()
    def from_pool5(self, pool5: Features) -> dict[str, Features]:
        """What a call gives for fc6 and fc7, from one image's cached pool5 and no convolution."""
        fields = [torch.from_numpy(field).to(self.device) for field in vars(pool5).values()]
        return self._fetched(self._derived(fields))

    def _derived(self, pool5: Quantised) -> dict[str, Quantised]:
        """They always start from the rounded pool5, so the cache is as good as the image."""
        if not set(self.layers) & set(self.backbone.derived):
            return {}
        codes, scale, offset = pool5
        values = (codes * scale[:, None]).add_(offset[:, None]).to(self.dtype)
        return {k: quantise(v) for k, v in self.backbone.derive(values, self.layers).items()}

    def _fetched(self, found: dict[str, Quantised]) -> dict[str, Features]:
        features = {
            layer: Features(*(field.numpy(force=True) for field in fields))
            for layer, fields in found.items()
        }
        if not all(np.isfinite(rows.scale).all() for rows in features.values()):
            raise RcnnError(
                f"the features are not finite in {self.dtype}: check the weights, or set "
                "backbone.precision=float32"
            )
        return features


def quantise(values: torch.Tensor) -> Quantised:
    """Done on the device, so that only a quarter of the bytes leave it."""
    values = values.float()
    offset = values.amin(dim=1).clamp(max=0)
    scale = ((values.amax(dim=1) - offset) / LEVELS).clamp(min=1e-30)
    return ((values - offset[:, None]) / scale[:, None]).round_().to(torch.uint8), scale, offset


def _fold_batch_norm(backbone: Backbone) -> None:
    """Merge a ResNet's normalisation into its convolutions. Not every other network traces."""
    if type(backbone.net).__name__ == "ResNet":
        for stage in backbone.net.children():
            if isinstance(stage, torch.nn.Sequential):
                for name, block in stage.named_children():
                    if list(block.children()):
                        stage.set_submodule(name, fuse(block))
