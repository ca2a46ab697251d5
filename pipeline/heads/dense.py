"""The dense head: every cell predicts the classes, a box, and how well that box fits."""

import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision.ops import generalized_box_iou, sigmoid_focal_loss

from ..boxes.anchors import Coder, anchors
from ..training.targets import IGNORED, Targets, count_of, sample, smallest_of, without_crowds
from .neck import Block
from .prediction import Prediction, ScoredBoxes
from .spec import DenseSpec

_PRIOR = 0.01  # Each class starts this unlikely, or the background's loss would swamp the start.
ANCHOR_SIDE = 4  # in cells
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
        sums, positives = zip(*map(self._summed_losses, outputs, targets))
        losses = torch.stack(sums).sum(dim=0) / count_of(torch.cat(positives))
        return dict(zip(("classes", "boxes", "fit"), losses))

    def _summed_losses(
        self, outputs: torch.Tensor, targets: Targets
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """One image's three, and which of its cells are positive."""
        (logits, boxes, fit), matches = self._parts(outputs), _assign(targets)
        labels = one_hot(targets.labels_of(matches), self.classes + 1)[:, 1:].float()
        overlap = generalized_box_iou(boxes[:, None], targets.boxes_of(matches)[:, None]).flatten()
        quality, positive = overlap.detach().clamp(min=0), matches >= 0
        sums = (
            class_loss(logits, labels, matches, self.spec),
            (1 - overlap).where(positive, 0).sum(),
            binary_cross_entropy_with_logits(fit, quality, positive.float(), reduction="sum"),
        )
        return torch.stack(sums), positive

    def _parts(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        squares = anchors(outputs.shape[0], outputs.shape[1], [ANCHOR_SIDE], [1], outputs.device)
        logits, offsets, fit = outputs.flatten(0, 1).split([self.classes, 4, 1], dim=1)
        return logits, _CODER.decode(squares, offsets), fit[:, 0]


def class_loss(
    logits: torch.Tensor, labels: torch.Tensor, matches: torch.Tensor, spec: DenseSpec
) -> torch.Tensor:
    """One image's summed loss, under each answer to the flood of easy background."""
    if spec.imbalance == "sampling":
        rows, matches = sample(matches, _SAMPLED, _POSITIVE_SHARE)
        logits, labels = logits[rows], labels[rows]
    if spec.imbalance == "focal":
        losses = sigmoid_focal_loss(logits, labels, spec.alpha, spec.gamma)
    else:
        losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    losses = losses.sum(dim=1).where(matches != IGNORED, 0)
    if spec.imbalance == "hard_mining":
        losses = losses.topk(min(_SAMPLED, len(losses))).values
    return losses.sum()


def _assign(targets: Targets) -> torch.Tensor:
    """Each cell's object: the smallest of those whose centre is near."""
    boxes = targets.gt_boxes[:, None]
    cells = anchors(targets.rows, targets.columns, [1], [1], boxes.device)
    radii = ((boxes[..., 2:] - boxes[..., :2]) * _CENTRE_SHARE).clamp(*_CENTRE_RADII)
    is_near = ((boxes[..., :2] + boxes[..., 2:]) / 2 - (cells[:, :2] + 0.5)).abs() <= radii
    return without_crowds(smallest_of(is_near.all(dim=-1), targets.gt_boxes), cells, targets)
