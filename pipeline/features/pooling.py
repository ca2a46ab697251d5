"""Region features from an image's map."""

import torch
from torchvision.ops import roi_pool

from ..hardware.transfers import constant
from .maps import CONTEXT, SAMPLES


def pool_regions(cells: torch.Tensor, boxes: torch.Tensor, bins: int) -> torch.Tensor:
    """From rows x columns x channels, and N boxes measured in cells, to N x bins x bins x channels.

    This is RoIAlign: each bin is the mean of a square of bilinear samples. That separates into a
    weight for each row and one for each column, which is several times faster on a CPU.
    """
    rows, columns, channels = cells.shape
    down = _weights(boxes[:, 1], boxes[:, 3], bins, rows).to(cells.dtype)
    across = _weights(boxes[:, 0], boxes[:, 2], bins, columns).to(cells.dtype)
    strips = (down.flatten(0, 1) @ cells.flatten(1)).view(len(boxes), bins, columns, channels)
    return across[:, None] @ strips


def max_pool_regions(cells: torch.Tensor, boxes: torch.Tensor, bins: int) -> torch.Tensor:
    """Fast R-CNN's RoI pooling, to N x channels x bins x bins: the order in which fc6 reads."""
    last_cells = boxes - constant((0, 0, 1, 1), boxes.device)  # Its boxes include their ends.
    return roi_pool(cells.float().permute(2, 0, 1)[None], [last_cells], [bins, bins])


def grown(boxes: torch.Tensor) -> torch.Tensor:
    margin = (boxes[:, 2:] - boxes[:, :2]) * (CONTEXT - 1) / 2
    return torch.cat([boxes[:, :2] - margin, boxes[:, 2:] + margin], dim=1)


def _weights(start: torch.Tensor, end: torch.Tensor, bins: int, length: int) -> torch.Tensor:
    """N x bins x length. A sample more than half a cell off the map counts as zero."""
    shares = (torch.arange(bins * SAMPLES, device=start.device) + 0.5) / (bins * SAMPLES)
    places = start[:, None] + (end - start)[:, None] * shares - 0.5  # Cell i's centre is at i.
    is_on_map = (places >= -1) & (places <= length)
    distances = places.clamp(0, length - 1)[..., None] - torch.arange(length, device=start.device)
    weights = (1 - distances.abs()).clamp(min=0) * is_on_map[..., None]
    return weights.unflatten(1, (bins, SAMPLES)).mean(dim=2)
