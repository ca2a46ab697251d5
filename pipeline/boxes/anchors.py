"""Anchors: the same few boxes around every cell of a map, and offsets from them in torch."""

from collections.abc import Sequence

import torch
from torchvision.models.detection._utils import BoxCoder


def anchors(
    rows: int, columns: int, sides: Sequence[float], shapes: Sequence[float], device: torch.device
) -> torch.Tensor:
    """N x 4, measured in cells: cell after cell, then shape after shape, then side after side.

    A shape is a height over a width. Each anchor has the area of a square of its side.
    """
    sizes = [(side / shape**0.5, side * shape**0.5) for shape in shapes for side in sides]
    halves = torch.tensor(sizes, device=device) / 2
    y, x = torch.meshgrid(
        *(torch.arange(n, device=device) + 0.5 for n in (rows, columns)), indexing="ij"
    )
    centres = torch.stack([x, y], dim=-1)[:, :, None]
    return torch.cat([centres - halves, centres + halves], dim=-1).flatten(0, 2)


class Coder:
    """The paper's four offsets, each multiplied by a weight that brings it near unit variance."""

    def __init__(self, centre_weight: float = 1, size_weight: float = 1) -> None:
        self._coder = BoxCoder((centre_weight, centre_weight, size_weight, size_weight))

    def encode(self, boxes: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return self._coder.encode_single(targets, boxes)

    def decode(self, boxes: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return self._coder.decode_single(offsets.float(), boxes)
