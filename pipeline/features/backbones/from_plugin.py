"""A user's own network."""

from collections.abc import Mapping

import torch
from torch import nn

from ...errors import RcnnError
from ...plugins import Options, load_plugin
from .backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone

_SIZE = 224


class PluginBackbone(Backbone):
    """The plug-in returns a module that turns images into a grid. `fc7` is the grid's mean."""

    def __init__(self, name: str, size: int | None, options: Options) -> None:
        with torch.random.fork_rng([]):  # Layers that it leaves random must be the same each time.
            torch.default_generator.manual_seed(0)
            net = load_plugin(name, options, "backbone")()
        if not isinstance(net, nn.Module):
            raise RcnnError(f"{name} must return a torch.nn.Module, not {type(net).__name__}")
        mean, std = getattr(net, "mean", IMAGENET_MEAN), getattr(net, "std", IMAGENET_STD)
        super().__init__(name, size or _SIZE, tuple(map(float, mean)), tuple(map(float, std)))
        self.net = net

    def _grid_and_top(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        grid = self.net(batch)
        if not isinstance(grid, torch.Tensor) or grid.ndim != 4:
            raise RcnnError(f"the module of {self.name} must return N x channels x rows x columns")
        return grid, grid.mean((2, 3))

    def download(self) -> Mapping[str, torch.Tensor]:
        return self.net.state_dict()
