"""What every backbone offers.

Every backbone has `pool5`, its last spatial grid, and `fc7`, the vector that its classifier
reads. AlexNet and VGG also have `fc6` between them.
"""

import math
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import torch
from torch import nn

from ...errors import RcnnError, listed, reason
from ...hardware.transfers import constant

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_POOL5_WIDTH = 9216  # AlexNet's. Other networks' grids are pooled to 3 x 3, or less to fit it.


class Backbone(nn.Module):
    """`net` keeps its library's tensor names, so that users' weight files fit it."""

    layers: tuple[str, ...] = ("pool5", "fc7")
    derived: tuple[str, ...] = ()  # the layers that follow from pool5 alone
    net: Any
    side_multiple = 32  # of a whole image's sides, so that its map's cells are even

    def __init__(
        self,
        name: str,
        size: int,
        mean: tuple[float, ...] = IMAGENET_MEAN,
        std: tuple[float, ...] = IMAGENET_STD,
    ) -> None:
        super().__init__()
        self.name, self.size, self.mean, self.std = name, size, mean, std

    @property
    def underived(self) -> list[str]:
        """The layers that only a whole pass gives."""
        return [layer for layer in self.layers if layer not in self.derived]

    def forward(self, batch: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        """Each of `layers` from one pass: pool5 as N x channels x rows x columns, others flat."""
        grid, top = self._grid_and_top(batch)
        features = {"fc7": top}
        if "pool5" in layers:
            features["pool5"] = _pooled(grid)
        return {layer: features[layer] for layer in layers}

    def derive(self, pool5: torch.Tensor, layers: Collection[str]) -> dict[str, torch.Tensor]:
        """Those of `layers` that are `derived`, from flat pool5 features."""
        return {}

    def feature_maps(self, batch: torch.Tensor) -> list[torch.Tensor]:
        """Of whole images of any size: N x channels x rows x columns each, the finest first."""
        return [self._grid_and_top(batch)[0]]

    def freeze_first_layers(self) -> None:
        """Those that stay as they are when a successor trains the rest."""

    def shape(self, layer: str) -> tuple[int, ...]:
        """The shape of one region's features. Call it before moving to a device."""
        return tuple(self._probe(self.eval(), [layer])[layer].shape[1:])

    @torch.no_grad()
    def _probe(self, network: nn.Module, *arguments: object) -> dict[str, torch.Tensor]:
        try:
            return network(torch.zeros(1, 3, self.size, self.size), *arguments)
        except (RuntimeError, AssertionError) as error:
            raise RcnnError(
                f"{self.name} cannot take warp.size={self.size}: {reason(error)}"
            ) from None

    def _grid_and_top(self, batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        raise NotImplementedError

    def download(self) -> Mapping[str, torch.Tensor]:
        """The publisher's pretrained weights."""
        raise NotImplementedError

    def fold_batch_norm(self) -> None:
        """Merge normalisation into the convolutions before it, where possible. It ends training."""

    def adapt(self, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """A weight file's tensors, named and shaped as `net` wants them."""
        return dict(weights)

    def tensors(self) -> dict[str, torch.Tensor]:
        """By the names that a weight file has for them."""
        return self.net.state_dict()

    def tensors_for(self, layer: str) -> list[str]:
        """The names of the tensors that computing `layer` needs."""
        if layer not in self.layers:
            raise RcnnError(f"{self.name} has no layer {layer}, only {listed(self.layers)}")
        return [name for name in self.net.state_dict() if not name.endswith("num_batches_tracked")]

    def load(self, weights: Mapping[str, torch.Tensor], layers: Collection[str]) -> None:
        """Take `weights` as they are, with no copy. Those past `layers` may be absent."""
        own = self.net.state_dict()
        needed = dict.fromkeys(name for layer in layers for name in self.tensors_for(layer))
        if missing := [name for name in needed if name not in weights]:
            raise RcnnError(f"the weights of {self.name} lack {listed(missing)}")
        if misfits := [name for name in needed if weights[name].shape != own[name].shape]:
            raise RcnnError(
                f"these weights have the wrong shape for {self.name}: {listed(misfits)}"
            )
        self.net.load_state_dict({n: weights[n] for n in needed}, strict=False, assign=True)


def _pooled(grid: torch.Tensor) -> torch.Tensor:
    if grid.ndim == 3:  # A transformer's tokens: class tokens first, then the square of patches.
        side = math.isqrt(grid.shape[1])
        grid = grid[:, -side * side :].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    cells = min(3, max(2, math.isqrt(_POOL5_WIDTH // grid.shape[1])))
    return average_pool(grid, cells)


def average_pool(grid: torch.Tensor, cells: int) -> torch.Tensor:
    """Adaptive average pooling as two products: Apple's MPS has it only for sizes that divide."""
    if grid.shape[2] == cells:
        return grid
    shares = constant(_shares(grid.shape[2], cells), grid.device, grid.dtype)
    return torch.einsum("ncyx,yi,xj->ncij", grid, shares, shares)


@cache
def _shares(side: int, cells: int) -> tuple[tuple[float, ...], ...]:
    return tuple(map(tuple, nn.functional.adaptive_avg_pool1d(torch.eye(side), cells).tolist()))
