"""Sampling and NMS whose results have a fixed size, for training on a GPU.

The host would have to wait for a GPU to learn how many rows were chosen. These return the most
that there could be, and say which are real. A CPU has no such wait, and does without the padding.
"""

import torch
from torchvision.ops import box_iou

_NMS_ROUNDS = 16
MOST_BOXES_FOR_NMS = 2048  # It holds the IoU of every pair.


def wants_padding(tensor: torch.Tensor) -> bool:
    return not tensor.is_cpu


def padded_sample(
    is_positive: torch.Tensor, is_negative: torch.Tensor, positives: int, count: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """`count` random rows, of which at most `positives` are positive, and which are real."""
    lots = torch.rand(len(is_positive), device=is_positive.device)
    winners = lots.where(is_positive, -1).topk(min(positives, len(lots))).indices
    is_chosen = torch.zeros_like(is_positive).scatter_(0, winners, is_positive[winners])
    ranks, rows = (lots.where(is_negative, -1) + 3 * is_chosen).topk(min(count, len(lots)))
    return rows, ranks >= 0


def padded_nms(
    ranked: torch.Tensor, is_eligible: torch.Tensor, iou: float, most: int
) -> torch.Tensor:
    """The first `most` boxes that greedy NMS keeps, and then empty ones.

    In each round, a box stays unless a better one that stayed in the round before overlaps it.
    That is exact once the rounds outnumber the longest chain of boxes that each suppress the next.
    """
    overlaps = (box_iou(ranked, ranked) > iou).triu(diagonal=1)
    is_kept = is_eligible
    for _ in range(_NMS_ROUNDS):
        is_kept = is_eligible & ~(overlaps & is_kept[:, None]).any(dim=0)
    places = torch.arange(len(ranked), 0, -1, device=ranked.device)
    rows = (places * is_kept).topk(min(most, len(ranked))).indices
    return ranked[rows] * is_kept[rows, None]
