"""Any classifier of timm's."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, cast

import timm
import torch
from timm.models.resnet import ResNet
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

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
        grid = self.net.forward_features(batch)
        top = self.net.forward_head(grid, pre_logits=True)
        channels_last = grid.ndim == 4 and getattr(self.net, "output_fmt", None) == "NHWC"
        return grid.permute(0, 3, 1, 2) if channels_last else grid, top

    def fold_batch_norm(self) -> None:
        if not isinstance(self.net, ResNet):  # The other families have normalisations of their own.
            return
        for block in list(self.net.eval().modules()):
            # A ResNet's layers are listed in the order in which they run.
            for (first, conv), (second, norm) in pairwise(list(block.named_children())):
                if (type(conv), type(norm)) == (nn.Conv2d, nn.BatchNorm2d):
                    setattr(block, first, fuse_conv_bn_eval(cast(Any, conv), cast(Any, norm)))
                    setattr(block, second, nn.Identity())

    def freeze_first_layers(self) -> None:
        # Positions are resized for each image, for which Apple's MPS may have no gradient.
        if isinstance(positions := getattr(self.net, "pos_embed", None), nn.Parameter):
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
