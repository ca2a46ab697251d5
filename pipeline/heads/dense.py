"""The dense head: every cell predicts the classes, a box, and how well that box fits."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision.ops import generalized_box_iou_loss, sigmoid_focal_loss

from ..boxes.anchors import Coder, anchors
from ..training.targets import IGNORED, Targets, sample, smallest_of, without_crowds
from .neck import Block
from .prediction import Prediction, ScoredBoxes
from .spec import DenseSpec

_PRIOR = 0.01  # Each class starts this unlikely, or the background's loss would swamp the start.
_ANCHOR_SIDE = 4  # in cells
_CENTRE_SHARE, _CENTRE_RADII = 0.25, (0.5, 1.5)  # An object's positives, of its sides and in cells
_SAMPLED, _POSITIVE_SHARE = 128, 0.25
_CODER = Coder()


class DenseHead(nn.Module):
    def __init__(self, width: int, classes: int, spec: DenseSpec) -> None:
        super().__init__()
        self.spec, self.classes, self.block = spec, classes, Block(width)
        self.outputs = nn.Linear(width, classes + 5)
        nn.init.normal_(self.outputs.weight, std=0.01)
        nn.init.zeros_(self.outputs.bias)
        nn.init.constant_(self.outputs.bias[:classes], math.log(_PRIOR / (1 - _PRIOR)))

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return self.outputs(self.block(maps)).float()

    def predict(self, outputs: torch.Tensor) -> Prediction:
        """From one image's outputs to a box for each cell."""
        logits, boxes, fit = self._parts(outputs)
        return Prediction(ScoredBoxes(logits.sigmoid() * fit.sigmoid()[:, None], boxes))

    def losses(
        self, outputs: Sequence[torch.Tensor], targets: Sequence[Targets]
    ) -> dict[str, torch.Tensor]:
        classes, boxes, wanted, fits = [], [], [], []
        for own, truth in zip(outputs, targets):
            (logits, predicted, fit), matches = self._parts(own), _assign(truth)
            labels, objects = torch.zeros_like(logits), matches[positive := matches >= 0]
            labels[positive] = one_hot(truth.gt_labels[objects], self.classes).float()
            classes.append(class_loss(logits, labels, matches, self.spec))
            boxes.append(predicted[positive])
            wanted.append(truth.gt_boxes[objects])
            fits.append(fit[positive])
        misfit = generalized_box_iou_loss(torch.cat(boxes), torch.cat(wanted))
        quality = (1 - misfit.detach()).clamp(min=0)
        sums = {
            "classes": torch.stack(classes).sum(),
            "boxes": misfit.sum(),
            "fit": binary_cross_entropy_with_logits(torch.cat(fits), quality, reduction="sum"),
        }
        return {name: total / max(1, len(misfit)) for name, total in sums.items()}

    def _parts(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        squares = anchors(outputs.shape[0], outputs.shape[1], [_ANCHOR_SIDE], [1], outputs.device)
        logits, offsets, fit = outputs.flatten(0, 1).split([self.classes, 4, 1], dim=1)
        return logits, _CODER.decode(squares, offsets), fit[:, 0]


def class_loss(
    logits: torch.Tensor, labels: torch.Tensor, matches: torch.Tensor, spec: DenseSpec
) -> torch.Tensor:
    """One image's summed loss, under each answer to the flood of easy background."""
    counts = matches != IGNORED
    if spec.imbalance == "focal":
        return sigmoid_focal_loss(logits[counts], labels[counts], spec.alpha, spec.gamma, "sum")
    losses = binary_cross_entropy_with_logits(logits, labels, reduction="none").sum(dim=1)
    if spec.imbalance == "sampling":
        return losses[torch.cat(sample(matches, _SAMPLED, _POSITIVE_SHARE))].sum()
    if spec.imbalance == "hard_mining":
        return losses[counts].sort(descending=True).values[:_SAMPLED].sum()
    return losses[counts].sum()


def _assign(targets: Targets) -> torch.Tensor:
    """Each cell's object: the smallest of those whose centre is near."""
    boxes = targets.gt_boxes[:, None]
    cells = anchors(targets.rows, targets.columns, [1], [1], boxes.device)
    radii = ((boxes[..., 2:] - boxes[..., :2]) * _CENTRE_SHARE).clamp(*_CENTRE_RADII)
    is_near = ((boxes[..., :2] + boxes[..., 2:]) / 2 - (cells[:, :2] + 0.5)).abs() <= radii
    return without_crowds(smallest_of(is_near.all(dim=-1), targets.gt_boxes), cells, targets)
