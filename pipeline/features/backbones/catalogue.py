"""Backbones by name."""

from ...errors import RcnnError
from ...plugins import Options, is_plugin
from .backbone import Backbone
from .from_plugin import PluginBackbone
from .paper import SIZES, PaperBackbone


def create_backbone(
    name: str, size: int | None = None, options: Options | None = None, *, any_size: bool = False
) -> Backbone:
    """The network called `name`, without weights.

    Its input is `size` x `size`, or its own size, or with `any_size` whole images.
    """
    if is_plugin(name):
        return PluginBackbone(name, size, options or {})
    if name in SIZES:
        return PaperBackbone(name, size or SIZES[name])
    # Both libraries take as long to import as torch, and the paper's networks do without them.
    import torchvision

    from .from_torchvision import PREFIX, TorchvisionBackbone

    if not name.startswith(PREFIX):
        import timm

        from .from_timm import TimmBackbone

        if timm.is_model(name):
            return TimmBackbone(name, size, any_size=any_size)
    if name.removeprefix(PREFIX) in torchvision.models.list_models(torchvision.models):
        return TorchvisionBackbone(name, size)
    raise RcnnError(f"backbone.name: neither timm nor torchvision has a classifier {name!r}")
