"""What an image teaches the heads on its map, and which boxes learn which object."""

from typing import NamedTuple, Self

import torch
from torchvision.ops import box_area, box_iou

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
        scale = self.gt_boxes.new_tensor([columns / self.columns, rows / self.rows] * 2)
        objects = self.gt_boxes * scale, self.gt_labels
        return type(self)(rows, columns, *objects, self.crowds * scale, self.proposals * scale)

    def to(self, device: torch.device) -> Self:
        return type(self)(self.rows, self.columns, *(field.to(device) for field in self[2:]))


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
    """A negative that lies mostly inside a crowd may well show one of its members."""
    if not len(crowds := targets.crowds[:, None]):
        return matches
    sides = torch.minimum(crowds[..., 2:], boxes[:, 2:]) - torch.maximum(
        crowds[..., :2], boxes[:, :2]
    )
    shares = sides.clamp(min=0).prod(dim=-1).amax(dim=0) / box_area(boxes)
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
    """Indices of at most `positive_share` of `count` positives, and of negatives for the rest."""

    def some(mask: torch.Tensor, most: int) -> torch.Tensor:
        indices = mask.nonzero()[:, 0]
        return indices[torch.randperm(len(indices), device=mask.device)[:most]]

    positives = some(matches >= 0, max(1, round(count * positive_share)))
    return positives, some(matches == NEGATIVE, count - len(positives))
