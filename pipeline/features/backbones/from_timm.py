"""Any classifier of timm's."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import timm
import torch
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch.fx import GraphModule
from torch.fx.experimental.optimization import fuse
from torchvision.models.feature_extraction import create_feature_extractor

from ...errors import RcnnError
from .backbone import Backbone


class TimmBackbone(Backbone):
    def __init__(self, name: str, size: int | None, *, any_size: bool = False) -> None:
        try:
            config = timm.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise RcnnError(f"backbone.name: {error}") from None
        assert config is not None
        super().__init__(name, size or config.input_size[-1], config.mean, config.std)
        self.options: dict[str, Any] = {"num_classes": 0}
        if config.fixed_input_size:
            self.options |= {"dynamic_img_size": True} if any_size else {"img_size": self.size}
        try:
            self.net = timm.create_model(name, **self.options)
        except TypeError:
            raise RcnnError(f"{name} cannot take images of other sizes than its own") from None
        if isinstance(self.net, VisionTransformer):
            self.side_multiple = self.net.patch_embed.patch_size[0]

    def feature_maps(self, batch: torch.Tensor) -> list[torch.Tensor]:
        """The last layer knows best what a thing is, and an earlier one where it ends."""
        net: Any = self.net
        if not hasattr(net, "forward_intermediates"):
            return super().feature_maps(batch)
        blocks = len(net.blocks) if isinstance(net, VisionTransformer) else 0
        indices = [2 * blocks // 3 - 1, blocks - 1] if blocks else 2
        layers: Any = net.forward_intermediates
        return layers(batch, indices=indices, norm=True, intermediates_only=True)

    def _grid_and_top(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        if isinstance(self.net, GraphModule):
            outputs = self.net(batch)
            return outputs["grid"], outputs["top"]
        grid = self.net.forward_features(batch)
        top = self.net.forward_head(grid, pre_logits=True)
        channels_last = grid.ndim == 4 and getattr(self.net, "output_fmt", None) == "NHWC"
        return grid.permute(0, 3, 1, 2) if channels_last else grid, top

    def fold_batch_norm(self) -> None:
        if isinstance(self.net, ResNet):  # timm's other families have normalisations of their own.
            traced = create_feature_extractor(self.net, {"layer4": "grid", "global_pool": "top"})
            self.net = fuse(traced.eval(), inplace=True, no_trace=True)

    def freeze_first_layers(self) -> None:
        # Positions are resized for each image, for which Apple's MPS may have no gradient.
        if isinstance(positions := getattr(self.net, "pos_embed", None), torch.nn.Parameter):
            positions.requires_grad_(False)

    def download(self) -> Mapping[str, torch.Tensor]:
        return timm.create_model(self.name, pretrained=True, **self.options).state_dict()

    def adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Tables of positions are resized by timm's own rule for the family."""
        own, adapted = self.net.state_dict(), dict(weights)
        misfits = [k for k in own if k in weights and weights[k].shape != own[k].shape]
        resize = getattr(inspect.getmodule(type(self.net)), "checkpoint_filter_fn", None)
        if misfits and resize:
            # Another network's weights may fail in any way here. Loading then names the misfits.
            with suppress(Exception):
                resized = resize(dict(weights), self.net)
                adapted |= {name: resized[name] for name in misfits}
        return adapted
