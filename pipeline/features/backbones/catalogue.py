"""Backbones by name."""

import torchvision

from ...errors import RcnnError
from ...plugins import Options, is_plugin
from .backbone import Backbone
from .from_plugin import PluginBackbone
from .from_torchvision import PREFIX, TorchvisionBackbone
from .paper import SIZES, PaperBackbone


def create_backbone(name: str, size: int | None = None, options: Options | None = None) -> Backbone:
    """The network called `name`, for `size` x `size` input or its own size, without weights."""
    if is_plugin(name):
        return PluginBackbone(name, size, options or {})
    if name in SIZES:
        return PaperBackbone(name, size or SIZES[name])
    if not name.startswith(PREFIX):
        import timm  # Slow to import, and the paper's networks do without it.

        from .from_timm import TimmBackbone

        if timm.is_model(name):
            return TimmBackbone(name, size)
    if name.removeprefix(PREFIX) in torchvision.models.list_models(torchvision.models):
        return TorchvisionBackbone(name, size)
    raise RcnnError(f"backbone.name: neither timm nor torchvision has a classifier {name!r}")
