"""Anchors: the same few boxes around every cell of a map, and offsets from them in torch."""

from collections.abc import Sequence

import torch

from ..hardware.transfers import constant
from .coding import decode, encode


def anchors(
    rows: int, columns: int, sides: Sequence[float], shapes: Sequence[float], device: torch.device
) -> torch.Tensor:
    """N x 4, measured in cells: cell after cell, then shape after shape, then side after side.

    A shape is a height over a width. Each anchor has the area of a square of its side.
    """
    sizes = tuple((side / shape**0.5, side * shape**0.5) for shape in shapes for side in sides)
    halves = constant(sizes, device) / 2
    y, x = torch.meshgrid(
        *(torch.arange(n, device=device) + 0.5 for n in (rows, columns)), indexing="ij"
    )
    centres = torch.stack([x, y], dim=-1)[:, :, None]
    return torch.cat([centres - halves, centres + halves], dim=-1).flatten(0, 2)


def per_axis(x: float, y: float, device: torch.device) -> torch.Tensor:
    """The four factors that scale a box."""
    is_y = constant((0, 1, 0, 1), device)
    return x * (1 - is_y) + y * is_y


class Coder:
    """The paper's four offsets, each multiplied by a weight that brings it near unit variance."""

    def __init__(self, centre_weight: float = 1, size_weight: float = 1) -> None:
        self._weights = centre_weight, centre_weight, size_weight, size_weight

    def encode(self, boxes: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return encode(boxes, targets, torch) * constant(self._weights, boxes.device)

    def decode(self, boxes: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        return decode(boxes, offsets.float() / constant(self._weights, boxes.device), torch)
