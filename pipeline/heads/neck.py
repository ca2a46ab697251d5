"""The layers between a frozen map and the heads that share them."""

import torch
from torch import nn

_DROPPED_CHANNELS = 0.1


class Block(nn.Module):
    """A 3 x 3 convolution on maps of images x rows x columns x channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.norm = nn.LayerNorm(width)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        convolved = self.conv(maps.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return nn.functional.gelu(self.norm(convolved))


class Neck(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(nn.Linear(channels, width), nn.LayerNorm(width), nn.GELU())
        self.block = Block(width)

    def forward(self, maps: torch.Tensor, is_real: torch.Tensor | int = 1) -> torch.Tensor:
        """A batch's padding is kept at zero, so that each image gets what it would get alone."""
        kept = maps.new_ones(len(maps), 1, 1, maps.shape[-1])
        maps = maps * nn.functional.dropout(kept, _DROPPED_CHANNELS, self.training)
        maps = self.narrow(maps) * is_real
        return (maps + self.block(maps)) * is_real


class NoNeck(nn.Module):
    def forward(self, maps: torch.Tensor, is_real: torch.Tensor | int = 1) -> torch.Tensor:
        return maps
