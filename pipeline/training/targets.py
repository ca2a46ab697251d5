"""What an image teaches the heads on its map, and which boxes learn which object."""

from typing import NamedTuple, Self

import torch
from torch.nn.functional import pad, smooth_l1_loss
from torchvision.ops import box_area, box_iou

from ..boxes.anchors import per_axis
from ..hardware.padding import padded_sample, wants_padding
from ..hardware.transfers import constant
from .labels import INSIDE_A_CROWD

NEGATIVE, IGNORED = -1, -2  # in the place of an object's index


class Targets(NamedTuple):
    """Boxes are measured in cells."""

    rows: int
    columns: int
    gt_boxes: torch.Tensor
    gt_labels: torch.Tensor
    crowds: torch.Tensor
    proposals: torch.Tensor  # for a method that does not make its own

    def on(self, rows: int, columns: int) -> Self:
        """For a map of another shape."""
        scale = per_axis(columns / self.columns, rows / self.rows, self.gt_boxes.device)
        objects = self.gt_boxes * scale, self.gt_labels
        return type(self)(rows, columns, *objects, self.crowds * scale, self.proposals * scale)

    def boxes_of(self, matches: torch.Tensor) -> torch.Tensor:
        """The object of each match. Where there is none, a cell stands in, for the loss to mask."""
        cell = constant(((0, 0, 1, 1),), matches.device)
        return torch.cat([self.gt_boxes, cell])[matches.clamp(min=NEGATIVE)]

    def labels_of(self, matches: torch.Tensor) -> torch.Tensor:
        """Its class, counted from 1, or 0 where there is none."""
        return pad(self.gt_labels + 1, (0, 1))[matches.clamp(min=NEGATIVE)]


def match(
    boxes: torch.Tensor,
    targets: Targets,
    positive_iou: float,
    negative_iou: float,
    *,
    every_object: bool = False,
) -> torch.Tensor:
    """Each box's best object from `positive_iou` on; `NEGATIVE` below `negative_iou`; `IGNORED`.

    With `every_object`, the boxes that fit an object best are positive however poor the fit.
    """
    matches = torch.full((len(boxes),), NEGATIVE, device=boxes.device)
    if len(targets.gt_boxes):
        overlaps = box_iou(targets.gt_boxes, boxes)
        best, objects = overlaps.max(dim=0)
        is_positive = best >= positive_iou
        if every_object:
            tops = overlaps.amax(dim=1, keepdim=True)
            is_positive |= ((overlaps == tops) & (tops > 0)).any(dim=0)
        matches = torch.where(
            is_positive, objects, torch.where(best < negative_iou, matches, IGNORED)
        )
    return without_crowds(matches, boxes, targets)


def without_crowds(matches: torch.Tensor, boxes: torch.Tensor, targets: Targets) -> torch.Tensor:
    """A negative that lies mostly inside a crowd, or covers it, may well show its members."""
    if not len(crowds := targets.crowds[:, None]):
        return matches
    sides = torch.minimum(crowds[..., 2:], boxes[:, 2:]) - torch.maximum(
        crowds[..., :2], boxes[:, :2]
    )
    inside, ious = sides.clamp(min=0).prod(dim=-1) / box_area(boxes), box_iou(targets.crowds, boxes)
    shares = torch.maximum(inside, 2 * ious).amax(dim=0)  # as `in_crowd` has it
    return torch.where((matches == NEGATIVE) & (shares >= INSIDE_A_CROWD), IGNORED, matches)


def smallest_of(holds: torch.Tensor, gt_boxes: torch.Tensor) -> torch.Tensor:
    """From objects x places of whether an object claims a place, to the place's smallest object."""
    if not len(gt_boxes):
        return torch.full(holds.shape[1:], NEGATIVE, device=holds.device)
    areas = torch.where(holds, box_area(gt_boxes)[:, None], torch.inf)
    return torch.where(holds.any(dim=0), areas.argmin(dim=0), NEGATIVE)


def sample(
    matches: torch.Tensor, count: int, positive_share: float
) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows of at most `positive_share` of `count` positives, and of negatives for the rest.

    Also returns their matches. Any rows that only pad a GPU's sample are `IGNORED`.
    """
    most = max(1, round(count * positive_share))
    if wants_padding(matches):
        rows, is_real = padded_sample(matches >= 0, matches == NEGATIVE, most, count)
        return rows, matches[rows].where(is_real, IGNORED)

    def some(mask: torch.Tensor, most: int) -> torch.Tensor:
        indices = mask.nonzero()[:, 0]
        return indices[torch.randperm(len(indices))[:most]]

    positives = some(matches >= 0, most)
    rows = torch.cat([positives, some(matches == NEGATIVE, count - len(positives))])
    return rows, matches[rows]


def box_errors(offsets: torch.Tensor, wanted: torch.Tensor, matches: torch.Tensor) -> torch.Tensor:
    """The smooth L1 loss, summed over the rows that match an object."""
    has_object = (matches >= 0)[:, None]
    found, wanted = offsets.where(has_object, 0), wanted.where(has_object, 0)
    return smooth_l1_loss(found, wanted, beta=0.1, reduction="sum")


def count_of(mask: torch.Tensor) -> torch.Tensor:
    """For dividing by: at least 1."""
    return mask.sum().clamp(min=1)
